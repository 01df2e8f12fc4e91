"""What a run needs of its machine: devices, workers, interrupts, RAM and XLA's workarounds."""
