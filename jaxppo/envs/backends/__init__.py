"""What steps environments on the host: worker processes, this process, or envpool's threads.

A backend knows no family. A family hands it a `HostTask`, or wraps what it returns.
"""
