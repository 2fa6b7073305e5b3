# hashfold serve --config hashfold.example.yml
#
# Only backends is required. The other settings that are in force here show
# their defaults. To turn on one of the rest, remove the "#" that touches it.
# The reference is docs/configuration.md.

# Where clients connect: host:port, or the path of a Unix socket.
listen: 127.0.0.1:6380

# The read-only HTTP port, for metrics, health and the status page.
#admin: 127.0.0.1:6381

# The shards, as [NAME=]ADDR or as a map. ADDR is host:port, a socket path, or a
# redis://, rediss:// or sentinel:// URL. This list and the routing settings
# describe a new pool. Change a running one with "hashfold shard".
backends:
  - a=127.0.0.1:7001
  - b=redis://127.0.0.1:7002
  - {name: c, addr: "127.0.0.1:7003", weight: 2}

# slots, consistent, modulo or range; or twemproxy's ketama or modula.
routing: slots

# With "routing: range", the integers at which the second and later shards start:
# bounds: [1000000, 2000000]

# Keys that start with one of these stay on one shard.
#pins: ["bull:"]

# Run a transaction that spans shards as one transaction a shard, instead of refusing it.
split_transactions: false

# Start folding these legacy keys into hashes, unless that was started before.
#migrate: "user:<id>:<field>"
#no_dual_write: true

# How to log in to the backends. Wherever a password goes, give one of
# password, password_file and password_env. Paths start from this file's folder.
#backend:
#  username: hashfold
#  password_env: REDIS_PASSWORD
#  db: 0
#  tls: {ca: redis-ca.pem, cert: hashfold.pem, key: hashfold.key}

# TLS for clients. With client_ca, each must show a certificate that it signed.
#tls: {cert: proxy.pem, key: proxy.key, client_ca: clients-ca.pem}

# The password of the user "default", who has the operator role.
#password_file: operator.password

# More users. The roles are read-only, read-write and operator.
#users:
#  - {name: app, password_env: APP_PASSWORD, role: read-write}
#  - {name: reports, password_file: reports.password, role: read-only}

# Allow listening beyond loopback with no password.
allow_unauthenticated: false

limits:
  max_clients: 10240
  max_request: 1GiB        # unparsed input of one client
  max_request_total: 4GiB  # of all clients
  max_value: 512MiB        # one argument
  max_arguments: 16777216  # of one command
  max_output: 1GiB         # unsent replies of one client
  max_output_total: 4GiB   # of all clients
  backend_timeout: 10s
  connect_timeout: 2s
  idle_timeout: 0          # 0 never closes an idle client
  drain_timeout: 10s       # how long a shutdown waits for commands in flight

slowlog:
  threshold: 10ms
  length: 128

log:
  level: info   # debug, info, warn or error
  format: text  # text or json
