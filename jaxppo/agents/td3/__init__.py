"""TD3, and DDPG as a setting of it. Read `agent`, then `loss`, then `network`."""
