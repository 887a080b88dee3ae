from jobqueue_tools.cli.main import main

main()
