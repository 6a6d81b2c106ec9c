from gradeline.cli.main import main

main()
