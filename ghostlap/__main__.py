from ghostlap.cli import main

main()
