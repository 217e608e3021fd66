from rhobust.cli import main

main()
