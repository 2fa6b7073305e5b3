return run(ARGV[1])
