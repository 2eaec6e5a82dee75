# The guest's first process. HOST, GUEST, PODS and NODE come from the kernel's command line. If it ends, so does QEMU.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm /etc/cni/net.d
mountpoint -q /dev/pts || mount -t devpts none /dev/pts
mount --make-rshared /
modprobe -a overlay br_netfilter virtio_net nf_conntrack

hostname "$NODE"
echo "127.0.0.1 localhost $NODE" > /etc/hosts
: > /etc/resolv.conf
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
ip link set lo up
ip address add "$GUEST/24" dev eth0
ip link set eth0 up
ip route add default via "$HOST" # which forwards nothing
echo 1 > /proc/sys/net/ipv4/ip_forward

cat > /etc/cni/net.d/bridge.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "subnet": "$PODS"}}]}
END

containerd --config /mnt/containerd.toml --log-level warn &
until ctr version > /dev/null 2>&1; do sleep 1; done

/mnt/kube-proxy --kubeconfig /mnt/kubeconfig --cluster-cidr "$PODS" --conntrack-max-per-core 0 &
/mnt/kubelet --kubeconfig /mnt/kubeconfig --config /mnt/kubelet.yaml --node-ip "$GUEST" &
python3 /mnt/device_plugin.py
