from es_rerank.cli import main

main()
