from edgesel.cli.main import main

main()
