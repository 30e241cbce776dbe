"""A profile that asks for the whole engine, with real agents."""

from gpuprofile_api.result import Result
from tests.support.clusters import BLOCK_ONLY, SMALL, a_profile, await_report, on, value_of


def test_quantisation_a_group_ceilings_and_the_internet_reach_status_and_metrics(cluster, speedtest):
    measurements = BLOCK_ONLY | {"ceilings": {}, "internet": {"enabled": True}}
    spec = SMALL | {"quantization": "nf4", "tensorParallel": 2, "measurements": measurements}
    cluster.apply(a_profile("engine", **spec, nodes=on("node-1")))
    status = await_report(cluster, "engine.node-1", 300, phase="Succeeded")

    result = Result.model_validate(status["result"])
    (device,), (group,) = result.devices, result.groups
    warnings = set(status["figures"]["warnings"]) - {"NoisyFigure"}  # other tests share this CPU
    assert (status["reason"], warnings) == ("Measured", {"TensorParallelOnCPU"})
    assert (result.environment.quantization, group.devices, group.backend) == ("nf4", ["cpu", "cpu"], "gloo")
    assert status["figures"]["decodeTokensPerSecond"] == group.estimate.decode[0].tokens_per_second
    assert (result.internet.server, bool(speedtest.requests)) == ("127.0.0.1", True)
    for figure, series in (
        (result.environment.quantized_share, "quantized_ratio{"),
        (group.sharded_share, "group_sharded_ratio{"),
        (group.block.prefill.tokens_per_second, 'group_block_tokens_per_second{phase="prefill",'),
        (device.block.decode[0].bytes_per_second, "block_bytes_per_second{"),
        (device.ceilings.matmul_flops, "matmul_flops{"),
        (device.ceilings.memory_bytes_per_second, "memory_bytes_per_second{"),
        (result.internet.send_bytes_per_second, 'internet_bytes_per_second{direction="send",'),
        (result.pipeline.tokens_per_second, "pipeline_tokens_per_second{"),
    ):
        assert value_of(cluster, f'gpuprofile_{series}profile="engine"}}') == figure
