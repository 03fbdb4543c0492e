from cabine.cli import main

main()
