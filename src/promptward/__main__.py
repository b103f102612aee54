from promptward.cli import main

main()
