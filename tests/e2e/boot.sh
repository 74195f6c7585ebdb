#!/bin/sh
# The first process of a machine. NAME, ADDRESS, GATEWAY and KUBECONFIG describe it. A node also has PODS, its
# pods' subnet.
set -eu
busybox hostname "$NAME"
until ip link show eth0; do sleep 0.1; done
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"
echo 1 >/proc/sys/net/ipv4/ip_forward

proxy() {
  kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$NAME" --proxy-mode iptables --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 "$@"
}
if [ -z "${PODS:-}" ]; then
  # Only a way to the Services from outside the nodes, so answers must come back through it.
  proxy --masquerade-all
  exit
fi

# A kubelet insists on these settings, so it is shown files that have them.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount -t cgroup2 none /sys/fs/cgroup
mount --make-rshared /

mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$PODS", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_cgroup = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
resolvConf: ""
clusterDNS: [$GATEWAY]
clusterDomain: cluster.local
providerID: e2e://$NAME
END

containerd >/var/log/containerd.log 2>&1 &
until ctr version; do sleep 0.2; done
proxy >/var/log/kube-proxy.log 2>&1 &
kubelet --config /etc/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$ADDRESS" --node-labels pool=e2e \
  >/var/log/kubelet.log 2>&1 &
# As the first process, this one reaps the containers' orphans.
while :; do sleep 5 & wait $!; done
