from p2s.cli import main

main()
