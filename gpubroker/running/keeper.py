from gpubroker.executor.shim import main

main()
