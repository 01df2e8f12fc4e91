"""The machine: devices, processes, interrupts, RAM, and every workaround for XLA."""
