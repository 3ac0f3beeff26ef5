from evalmatrix.cli import main

main()
