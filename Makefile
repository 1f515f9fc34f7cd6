.PHONY: demo test lint clippy generate soak bench bench-decisions

## Release a good, a failing and a slow version on a throwaway cluster, or with CONTEXT=name on one of yours.
## ROUTER=gateway or ROUTER=nginx sends its requests through Traefik.
# A variable that merely happens to be in the environment names nothing.
given = $(findstring command line,$(origin $1))
demo:
	@examples/demo/$(if $(call given,CONTEXT),on-context "$$CONTEXT",run) $(if $(call given,ROUTER),"$$ROUTER")

# Cluster tests that `make soak` runs, so that CI stays short.
SLOW = failover::a_leader_that_is_frozen failover::prometheus_hangs failover::sigterm_hands_over failover::the_watches_expire \
	failover::writes_are_throttled helm::a_helm_run_is_alone

## Every test but the slow ones. FILTER=name picks among the cluster tests, the slow ones too.
test:
	cargo test --locked
	tests/lab/with-moto cargo test --locked --test cli -- --ignored
	tests/lab/test cluster $(or $(FILTER),$(addprefix --skip ,$(SLOW)))
	tests/lab/test onboarding $(FILTER)
	tests/lab/test install $(FILTER)

# As a build, which shares the dependencies of every other. `cargo clippy` would check them all a second time.
clippy:
	RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings cargo build --locked --all-targets

lint: clippy
	cargo fmt --all --check
	tree=$$(cargo tree --locked --package haldane-core --edges normal --prefix none) && ! echo "$$tree" | grep -E '^(tokio|reqwest|hyper|kube-client) '
	shellcheck -x .ci/run .ci/with-tools deploy/build-root deploy/generate examples/ci/helm-upgrade examples/demo/run examples/demo/on-context tests/lab/*
	.ci/with-tools actionlint
	.ci/with-tools ruff format --no-cache --check dashboards/source tests/clients
	.ci/with-tools ruff check --no-cache dashboards/source tests/clients
	.ci/with-tools mypy --config-file dashboards/source/pyproject.toml --cache-dir /dev/null dashboards/source
	.ci/with-tools biome lint --error-on-warnings src/ui src/report
	.ci/with-tools tsc --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 --moduleDetection force src/ui/page.js
	cd tests/clients/go && test -z "$$(gofmt -l .)" && go vet .
	.ci/with-tools helm lint --quiet --strict deploy/chart
	.ci/with-tools promtool test rules tests/rules/rules.yaml
	.ci/with-tools deploy/generate --check

## Rewrite the files that are made from others: CRDs, manifests, roles, the editors' schema and the dashboards.
generate:
	.ci/with-tools deploy/generate

## The proofs that take minutes each.
OPTIMISED = $(foreach crate,base providers api core sim,--config profile.dev.package.haldane-$(crate).opt-level=1)
soak:
	SIM_RUNS=50000 cargo test --locked $(OPTIMISED) --lib -- tests::random tests::fleet
	PROPTEST_CASES=30000 cargo test --locked $(OPTIMISED) --lib -- plan:: analysis:: query:: promql::
	REQUIRE_CLUSTER=1 tests/lab/test cluster $(SLOW)
	REQUIRE_CLUSTER=1 TEST_THREADS=1 tests/lab/test soak --skip fleet:: $(FILTER)
	REQUIRE_CLUSTER=1 tests/lab/test soak fleet::

## Reaction time, API requests, memory and scale, against their targets. SKIP="releases unrelated 5000" leaves out slow parts.
RELEASE = "$${CARGO_TARGET_DIR:-target}/release"
# `cargo bench` builds the program too. Each part has a cluster of its own, and runs even if one before it has missed a target.
bench_on = tests/lab/with-cluster $1 $(RELEASE) cargo bench --locked --offline --bench $2
bench:
	tests/lab/cluster check
	tests/lab/cluster install
	cargo build --locked --release --example demo-app
	cargo bench --locked --bench controller --bench fleet --bench scale --no-run
	missed=0; \
	$(call bench_on,,controller) || missed=1; \
	$(call bench_on,--no-node,fleet) || missed=1; \
	for canaries in numbered in-place routed; do $(call bench_on,--no-node,scale -- unadopted $$canaries) || missed=1; done; \
	$(call bench_on,--no-node,scale -- $(SKIP)) || missed=1; \
	exit $$missed

## How often each rule decides wrongly, on simulated traffic. It needs no cluster.
bench-decisions:
	cargo test --locked $(OPTIMISED) --lib decisions::tables -- --ignored --nocapture
