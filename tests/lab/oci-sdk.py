"""Makes each call of the provider `oci` with Oracle's own SDK, against the stand-in: oci-sdk.py URL KEY_FILE."""

import sys
from collections.abc import Callable

import oci
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from oci.core import models
from oci.pagination import list_call_get_all_results as every

url, key_file = sys.argv[1:]
assert url.startswith("http://127.0.0.1:")
oci.regions.skip_instance_metadata_service()
config = {
    "tenancy": "ocid1.tenancy.oc1..t",
    "user": "ocid1.user.oc1..u",
    "fingerprint": "00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff",
    "key_file": key_file,
    "region": "none",
}
options = {"service_endpoint": url, "retry_strategy": oci.retry.NoneRetryStrategy()}
pools = oci.core.ComputeManagementClient(config, **options)
compute = oci.core.ComputeClient(config, **options)
networks = oci.core.VirtualNetworkClient(config, **options)
work = oci.work_requests.WorkRequestClient(config, **options)


def refusal(call: Callable[[], object]) -> tuple[int, str]:
    try:
        call()
    except oci.exceptions.ServiceError as error:
        return error.status, error.code
    raise AssertionError("it was not refused")


def resize(size: int, etag: str, token: str) -> oci.response.Response:
    details = models.UpdateInstancePoolDetails(size=size)
    return pools.update_instance_pool(pool.id, details, if_match=etag, opc_retry_token=token)


def detach(instance: str, terminates: bool) -> str:
    details = models.DetachInstancePoolInstanceDetails(
        instance_id=instance, is_decrement_size=True, is_auto_terminate=terminates
    )
    return pools.detach_instance_pool_instance(pool.id, details).headers["opc-work-request-id"]


def outcome(request: str) -> str:
    def has_ended(answer: oci.response.Response) -> bool:
        return answer.data.status != "IN_PROGRESS"

    return oci.wait_until(work, work.get_work_request(request), evaluate_response=has_ended).data.status


pool = pools.get_cluster_network("ocid1.clusternetwork.oc1..n").data.instance_pools[0]
etag = pools.get_instance_pool(pool.id).headers["etag"]
grown = resize(4, etag, "first")
assert (grown.data.size, grown.data.lifecycle_state) == (4, "SCALING")
assert resize(4, etag, "first").data.size == 4
assert refusal(lambda: resize(5, etag, "second")) == (412, "NoEtagMatch")

[launch] = every(work.list_work_requests, pool.compartment_id, resource_id=pool.id).data
assert (launch.operation_type, outcome(launch.id)) == ("LaunchInstancesInPool", "FAILED")
assert every(work.list_work_request_errors, launch.id).data[0].message == "Out of host capacity."
instances = every(pools.list_instance_pool_instances, pool.compartment_id, pool.id).data
assert [(it.display_name, it.state) for it in instances] == [(f"inst-{n}", "Running") for n in (1, 2, 3)]
assert all(it.time_created.year >= 2025 for it in instances)
assert refusal(lambda: detach(instances[0].id, True)) == (409, "IncorrectState")
assert resize(3, grown.headers["etag"], "third").data.lifecycle_state == "RUNNING"

[attachment] = every(compute.list_vnic_attachments, pool.compartment_id, instance_id=instances[0].id).data
vnic = networks.get_vnic(attachment.vnic_id).data
assert (attachment.lifecycle_state, vnic.private_ip, vnic.is_primary) == ("ATTACHED", "127.0.0.1", True)
assert outcome(detach(instances[0].id, True)) == "SUCCEEDED"
assert refusal(lambda: compute.get_instance(instances[0].id)) == (404, "NotAuthorizedOrNotFound")
outcome(detach(instances[1].id, False))
assert compute.get_instance(instances[1].id).data.lifecycle_state == "RUNNING"
compute.terminate_instance(instances[1].id)

other = rsa.generate_private_key(65537, 2048).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
del config["key_file"]
wrong = oci.core.ComputeManagementClient({**config, "key_content": other.decode()}, **options)
assert refusal(lambda: wrong.get_instance_pool(pool.id)) == (401, "NotAuthenticated")
