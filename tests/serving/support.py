"""What the tests of serving workloads share."""

import json

from node_drainer.sandbox import kubelet
from node_drainer.sandbox.client import is_ready

WEB = {"app": "web"}
PODS = "/api/v1/namespaces/default/pods"
HASH, SURGED = "pod-template-hash", "node-drainer.io/surged"


def spread(box, machines, name="web", kind="deployment", **options):
    """A workload with one pod on each of these nodes. There must be no others yet, and each later one takes one too."""
    rule = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"labelSelector": {"matchLabels": {"app": name}}}
    pods = getattr(box, f"add_{kind}")(name, len(machines), topologySpreadConstraints=[rule], **options)
    placed = {box.kube.get(f"{PODS}/{pod}")["spec"]["nodeName"] for pod in pods}
    assert placed == {machine.name for machine in machines}
    return pods


def live_pods(box, name="web"):
    pods = box.kube.list(PODS, labelSelector=f"app={name}")
    return {pod["metadata"]["name"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def ready_pods(box, name="web"):
    return [key for key, pod in live_pods(box, name).items() if is_ready(pod)]


def start(box, pod):
    """Ends the start delay of a pod."""
    box.kube.patch(f"{PODS}/{pod}", {"metadata": {"annotations": {kubelet.START_DELAY: "0"}}})
    box.until(lambda: is_ready(box.kube.get(f"{PODS}/{pod}")))


def patched(box):
    """The function's patches of pods."""
    return [request for request in box.front.requests if request.method == "PATCH" and "/pods/" in request.path]


def refusal(box, pod, patch, *, as_us=True):
    """The API server's words if it would refuse this patch from our group, or from an administrator."""
    token = json.loads(box.kubeconfig.read_text())["users"][0]["user"]["token"]
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    headers |= {"Impersonate-User": "function", "Impersonate-Group": "node-drainer"} if as_us else {}
    response = box.kube.pool.urlopen("PATCH", f"{PODS}/{pod}?dryRun=All", json.dumps(patch), headers)
    return response.json()["message"] if response.status >= 400 else None


def replaced(box, machine):
    """The event of a termination that keeps the desired capacity, as in an instance refresh. No new Node joins."""
    box.joining = False
    box.cloud.seconds_in["Terminating"] = 0
    box.cloud.client("autoscaling").terminate_instance_in_auto_scaling_group(
        InstanceId=machine.id, ShouldDecrementDesiredCapacity=False
    )
    [event] = box.until(lambda: box.cloud.settle() or box.take("EC2 Instance-terminate Lifecycle Action"))
    return event


def add_job(box, name, labels=None, **spec):
    """Returns the name of its pod, once that runs."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "pretend"}]}
    template = {"metadata": {"labels": labels or {"app": name}}, "spec": pod}
    job = {"metadata": {"name": name}, "spec": {"template": template, **spec}}
    box.kube.create("/apis/batch/v1/namespaces/default/jobs", job)
    running = {"labelSelector": f"job-name={name}", "fieldSelector": "status.phase=Running"}
    return box.until(lambda: box.kube.list(PODS, **running))[0]["metadata"]["name"]
