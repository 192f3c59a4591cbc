from anaume_cli.main import main

main()
