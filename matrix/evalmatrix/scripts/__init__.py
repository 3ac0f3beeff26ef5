"""The scripted model behind the simulator, the audit and bad runs."""
