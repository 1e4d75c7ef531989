"""A large cluster. Its Nodes are as a kubelet makes them: 50 images, 25 labels and 4 conditions, about 14 kB each."""

from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

from node_drainer.sandbox.kubelet import timestamp

NODES = "/api/v1/nodes"
GROUP_SIZE = 20
_FILLER = "topology.example.com/label-0"


class Filler:
    """The cluster only grows, so that several measurements share the cost of making it."""

    def __init__(self, box, instances):
        """The first so many Nodes have an instance in a group. The rest need none."""
        self._box, self._instances, self._size = box, instances, 0
        self.groups, self.machines = [], []

    def grow(self, size):
        """Leaves the cluster with so many filler Nodes, and without the Nodes of earlier drains."""
        box = self._box
        for node in box.kube.list(NODES, labelSelector=f"!{_FILLER}"):
            box.kube.delete(f"{NODES}/{node['metadata']['name']}")
        while len(self.machines) < min(size, self._instances):
            self.groups.append(f"filler-{len(self.groups)}")
            self.machines += box.add_group(self.groups[-1], GROUP_SIZE, join=False)
        with ThreadPoolExecutor(4) as pool:
            names = set(pool.map(self._create, range(self._size, size)))
        self._size = size
        box.until(lambda: names <= box.kubelet.ready_nodes, 300)

    def _create(self, index):
        instance = self.machines[index].instance if index < len(self.machines) else None
        return self._box.kube.create(NODES, filler_node(index, instance))["metadata"]["name"]


def filler_node(index, instance=None):
    name, now = instance.dns_name if instance else f"filler-{index}.ec2.internal", timestamp()
    instance_id = instance.id if instance else f"i-f{index:016x}"
    resources = {"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "100Gi", "hugepages-2Mi": "0"}
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    said = {"reason": "KubeletReported", "message": "kubelet is posting its status", "lastHeartbeatTime": now}
    images = [f"registry.example.com/platform-team/production/service-{number}" for number in range(50)]
    return {
        "metadata": {
            "name": name,
            "labels": {f"topology.example.com/label-{number}": f"value-{number}" for number in range(25)},
            "annotations": {"csi.volume.kubernetes.io/nodeid": f'{{"ebs.csi.aws.com":"{instance_id}"}}'},
        },
        "spec": {"providerID": f"aws:///us-east-1a/{instance_id}"},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": kind, "address": name} for kind in ("InternalDNS", "Hostname")],
            "conditions": [{"type": t, "status": s, "lastTransitionTime": now, **said} for t, s in states.items()],
            "images": [
                {"names": [f"{image}@sha256:{sha256(image.encode()).hexdigest()}", f"{image}:1.0"], "sizeBytes": 10**8}
                for image in images
            ],
        },
    }
