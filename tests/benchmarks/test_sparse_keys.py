from benchmarks.sparse_keys import NEVER, Stream, evaluate_stream


def test_default_threshold_beats_global_and_per_key_models_on_long_tail():
    stream = Stream(zipf_exponent=1.0, deviation=0.7, rotation_degrees=45, seed=7, key_count=2000, event_count=15_000)
    global_error, _ = evaluate_stream(stream, NEVER)
    per_key_error, per_key_status = evaluate_stream(stream, 0)
    default_error, default_status = evaluate_stream(stream, None)
    assert default_error < min(global_error, per_key_error) - 0.01
    assert default_status.model_count < per_key_status.model_count / 10
