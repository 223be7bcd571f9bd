"""Where runs execute: on XLA or on the fused engine, and on which devices and hosts."""
