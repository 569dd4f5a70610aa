from refetch.cli import main

main()
