.PHONY: demo test lint soak bench

## Release a good, a failing and a slow version on a throwaway cluster.
demo:
	@examples/demo/run

## Every test but the slow ones. FILTER=name picks among the cluster tests.
test:
	cargo test --locked
	tests/lab/test cluster $(FILTER)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run examples/demo/run tests/lab/*

## The proofs that take minutes each.
soak:
	SIM_RUNS=50000 cargo test --locked --bin haldane sim::tests::random
	PROPTEST_CASES=30000 cargo test --locked --bin haldane -- plan::tests analysis::
	REQUIRE_CLUSTER=1 TEST_THREADS=1 tests/lab/test soak $(FILTER)

## Reaction time, API requests and memory, against their targets.
bench:
	tests/lab/cluster check
	tests/lab/cluster install
	cargo build --locked --release --bins --examples
	cargo bench --locked --bench controller --no-run
	tests/lab/with-cluster "$${CARGO_TARGET_DIR:-target}/release" cargo bench --locked --offline --bench controller
