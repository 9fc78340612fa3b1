from pyg_cqa.cli import main

main()
