"""The settings of a whole run: reading them, checking them, storing them and migrating them.

Each setting is declared beside the code that reads it, with `jaxppo.fields.setting`.
"""
