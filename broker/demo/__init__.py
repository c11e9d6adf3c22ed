"""`gpubroker demo`: real agents on a simulated fleet."""
