from gpubroker.executor.job_files import main

main()
