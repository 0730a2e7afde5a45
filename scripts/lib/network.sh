# shellcheck shell=bash
# Two network namespaces, one for the servers and one for the connectors, with two links between them: a veth pair, and
# one with round trips of 20 ms. Source it after common.sh. It needs root.

SERVERS=pgwake-servers-$$
CONNECTORS=pgwake-connectors-$$
# From the ranges that are set aside for documentation. Neither namespace has any other route.
NEAR=192.0.2
FAR=198.51.100

in_servers() { ip netns exec "$SERVERS" "$@"; }
in_connectors() { ip netns exec "$CONNECTORS" "$@"; }

# join_namespaces LINK NETWORK: gives the connectors NETWORK.1, and the servers NETWORK.2.
join_namespaces() {
  in_connectors ip link set "$1-s" netns "$SERVERS"
  in_connectors ip address add "$2.1/24" dev "$1-c"
  in_servers ip address add "$2.2/24" dev "$1-s"
  in_connectors ip link set "$1-c" up
  in_servers ip link set "$1-s" up
}

network_up() {
  local namespace
  for namespace in "$SERVERS" "$CONNECTORS"; do
    ip netns add "$namespace"
    ip -n "$namespace" link set lo up
  done
  in_connectors ip link add near-c type veth peer name near-s
  join_namespaces near "$NEAR"
  # Not every kernel has netem.
  ip netns exec "$CONNECTORS" "$BENCH_TOOLS_BIN" delay far-c far-s --round-trip-ms 20 &
  DELAY_PID=$!
  wait_for 10 in_connectors ip link show far-s || die "the slow link did not come up; it needs /dev/net/tun"
  in_connectors ip link set far-c txqueuelen 10000
  in_connectors ip link set far-s txqueuelen 10000
  join_namespaces far "$FAR"
}

network_down() {
  [ -z "${DELAY_PID:-}" ] || kill "$DELAY_PID"
  ip netns delete "$SERVERS"
  ip netns delete "$CONNECTORS"
}
