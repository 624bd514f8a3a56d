# `make build`, `make test` and `make run` install what they lack. Set CARGO_TARGET_DIR to reuse a target folder.

TARGET := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)
BIN := $(TARGET)/release
STARTER := $(TARGET)/starter
SETUP := TARGET="$(TARGET)" deploy/setup.sh

# CUDA=0|1 and MLX=0|1 override what is found here. docs/hardware.md has the details.
NVCC := $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_PATH)/bin/nvcc /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc))
SYSTEM := $(shell uname -sm | tr ' ' -)
CUDA ?= $(if $(NVCC),1,0)
MLX ?= $(if $(filter Darwin-arm64,$(SYSTEM)),1,$(shell deploy/mlx-linux.sh --supported && echo 1 || echo 0))
# PORTABLE=1 builds llama.cpp's kernels for every CPU generation, to be chosen at run time, and `host` for this machine's
# alone. Both make libraries of them and of its CUDA kernels, where 0 links them in. See docs/internals/workers.md.
FOR_OTHERS := $(filter dist,$(MAKECMDGOALS))
PORTABLE ?= $(if $(filter Linux-%,$(SYSTEM)),$(if $(FOR_OTHERS),1,host),0)
GPUS ?= 1

# Every cargo command selects the same packages, profile and features, so nothing is compiled twice.
CARGO_FLAGS = --release --locked --workspace
BUILD_STEPS = build

# Halves a cold build, and gives slower programs.
ifeq ($(QUICK),1)
CARGO_FLAGS += --config .ci/quick.toml
endif

ifneq ($(PORTABLE),0)
CARGO_FLAGS += --features drover-worker-gguf/portable
ifneq ($(QUICK),1)
export GGML_ONLY_VARIANTS = $(if $(filter host,$(PORTABLE)),host,all)
BUILD_STEPS += kernels
endif
endif

ifeq ($(CUDA),1)
CARGO_FLAGS += --features drover-worker-gguf/cuda
CUDA_FLAGS = --features drover-worker-safetensors/cuda
BUILD_STEPS += cuda
ifneq ($(NVCC),)
export PATH := $(PATH):$(dir $(NVCC))
export CUDA_PATH ?= $(abspath $(dir $(NVCC))..)
export CUDA_LIBRARY_PATH ?= $(CUDA_PATH)
endif
ifneq ($(if $(filter 1,$(PORTABLE)),,$(shell nvidia-smi -L 2>/dev/null | grep '^GPU')),)
export CMAKE_CUDA_ARCHITECTURES ?= native
else
# Ampere to Blackwell, as far as the toolkit knows them. The driver compiles Hopper's PTX for any other new GPU.
export CMAKE_CUDA_ARCHITECTURES ?= 80-real;86-real;89-real;90$(shell $(or $(NVCC),true) --list-gpu-code | grep -qx sm_120 && echo ';120-real')
export CUDA_COMPUTE_CAP ?= 80
endif
endif

ifeq ($(MLX),1)
CARGO_FLAGS += --features drover-worker-mlx/mlx
BUILD_STEPS += mlx
ifneq ($(filter Linux-%,$(SYSTEM)),)
CARGO_FLAGS += --config "$(TARGET)/mlx/cargo.toml"
endif
endif

# Passed through the environment, so that they stay text.
export MODEL ?= $(STARTER)/tools-q8_0.gguf
export PROMPT ?= What is 812 * 77? Tell me your plan first.

.PHONY: bench bench-gpu build build-gguf dist eval fuzz test test-faults test-templates test-gpu gpu-peer gpu-suite lint run starter
.NOTPARALLEL:

# `drover` embeds the console, so that comes first. A build goes on without Node.js, but the tests need the page.
build:
	@$(SETUP) $(BUILD_STEPS) $(if $(filter test,$(MAKECMDGOALS)),node) console
	cargo build $(CARGO_FLAGS)
	$(if $(CUDA_FLAGS),cargo build $(CARGO_FLAGS) $(CUDA_FLAGS) --bin drover-worker-safetensors-cuda)

# All that a GGUF model needs.
build-gguf:
	@$(SETUP) $(BUILD_STEPS) console
	cargo build $(CARGO_FLAGS) --bin drover --bin drover-worker-gguf

run: $(if $(filter %.gguf,$(MODEL)),build-gguf,build) $(if $(filter file,$(origin MODEL)),starter)
	"$(BIN)/drover" run -m "$$MODEL" --tools python --temperature 0 "$$PROMPT"

# An archive, and on Debian a package, in $(TARGET)/dist.
dist: build
	CUDA=$(CUDA) MLX=$(MLX) PORTABLE=$(PORTABLE) deploy/dist.sh "$(BIN)" "$(TARGET)/dist"

starter:
	@$(SETUP) starter

test test-gpu: export DROVER_TEST_BIN = $(BIN)
test test-gpu: export DROVER_TEST_MLX = $(MLX)
test: export DROVER_TEST_PORTABLE = $(if $(filter 0,$(PORTABLE)),0,1)
test: export DROVER_TEST_MODELS = $(STARTER)
test: export DROVER_TEST_PYTHON = $(TARGET)/venv/bin/python
test: export DROVER_TEST_AGENTS = $(TARGET)/agents/node_modules/.bin
test: export DROVER_TEST_LLAMA_SERVER = $(TARGET)/llama/bin/llama-server
test: build starter lint
	@$(SETUP) clients
	cargo test $(CARGO_FLAGS) --no-fail-fast
	"$(TARGET)/venv/bin/python" -m pytest -q

# Shows that the emulator's tests can fail. It takes about five minutes.
test-faults: build
	python3 -B tests/planted_faults.py $(CARGO_FLAGS)

# Ten minutes for each parser. FUZZ=--help lists the options.
fuzz:
	@$(SETUP) build
	command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	python3 -B fuzz/run_targets.py --folder "$(TARGET)/fuzz" $(FUZZ)

# Runs the templates that the current llama.cpp carries, and prints each one's tool format.
test-templates: export DROVER_TEST_PYTHON = $(TARGET)/venv/bin/python
test-templates: export DROVER_TEST_TEMPLATES = $(TARGET)/peer/source/models/templates
test-templates:
	@$(SETUP) $(BUILD_STEPS) python peer_source
	cargo test $(CARGO_FLAGS) --test chat -- --include-ignored --show-output

# Builds no worker and uses no network. On a machine without Rust, bring $(BIN) along, with the suites in it.
test-gpu: export DROVER_TEST_GPUS = $(GPUS)
test-gpu:
	@! command -v cargo >/dev/null || $(MAKE) --no-print-directory gpu-suite
	[ ! -x "$(BIN)/drover-kernel-tests" ] || "$(BIN)/drover-kernel-tests"
	CARGO_MANIFEST_DIR="$(CURDIR)/tests" DROVER_TEST_MODELS="$(STARTER)" "$(BIN)/drover-conformance" conformance --show-output

# $(call suite,TEST,NAME,FLAGS) builds a test program, and puts it beside the workers.
suite = program=$$(cargo test $(CARGO_FLAGS) $(3) --offline --test $(1) --no-run --message-format json-render-diagnostics | \
	sed -n 's|.*"executable":"\([^"]*/deps/$(1)-[^"]*\)".*|\1|p') && cp "$$program" "$(BIN)/$(2)"

gpu-suite:
	$(call suite,worker,drover-conformance)
	$(call suite,kernels,drover-kernel-tests,$(CUDA_FLAGS))

lint:
	@$(SETUP) $(BUILD_STEPS) python node console
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	"$(TARGET)/venv/bin/python" -m ruff check
	"$(TARGET)/venv/bin/python" -m ruff format --check
	"$(TARGET)/venv/bin/python" -m mypy
	PATH="$(TARGET)/node/bin:$$PATH" npm --prefix console run --silent lint

# Takes a quiet Linux machine for about an hour and a half on two cores, after its builds. BENCH="--only single --rounds 1"
# is a first try. The stock Llama is compiled for this very processor, since candle's own kernels do not choose at run time.
bench: build starter
	@$(SETUP) peer_source bench_models
	RUSTFLAGS="-C target-cpu=native" cargo build --release --locked -p drover-bench-stock --features stock --target-dir "$(TARGET)/stock"
	"$(TARGET)/venv/bin/python" -B bench/run.py --drover "$(BIN)/drover" --peer "$(TARGET)/peer/default/bin/llama-server" \
		--stock "$(TARGET)/stock/release/stock-llama" --model "$(TARGET)/bench/1.7b-q4_k_m.gguf" --models "$(STARTER)" \
		--chart "$(TARGET)/performance.svg" $(BENCH)

# Small tasks through the tool loop, on MODEL or else on SmolLM2-1.7B. EVAL=--help lists the options.
eval: build starter
	$(if $(filter file,$(origin MODEL)),@$(SETUP) peer_source bench_models)
	"$(TARGET)/venv/bin/python" -B bench/evaluate.py --drover "$(BIN)/drover" \
		--model $(if $(filter file,$(origin MODEL)),"$(TARGET)/bench/1.7b-q4_k_m.gguf","$$MODEL") $(EVAL)

# Fetches all that bench-gpu needs, for a machine that will have no network.
gpu-peer:
	@[ -e "$(STARTER)/tools/tokenizer.json" ] || $(SETUP) starter
	@[ -d "$(TARGET)/peer/source" ] || $(SETUP) peer_source

# Models of real shape beside the current llama-server. It builds no worker. BENCH=--help lists the options.
bench-gpu: gpu-peer
	peer=$$(bench/build-peer.sh "$(TARGET)/peer" $(if $(filter 0,$(GPUS))$(filter Darwin-%,$(SYSTEM)),default,cuda)) && \
		PYTHONPATH="$(TARGET)/peer/source/gguf-py" "$(firstword $(wildcard $(TARGET)/venv/bin/python) python3)" -B \
		bench/run_gpu.py --drover "$(BIN)/drover" --peer "$$peer" --tokenizer "$(STARTER)/tools/tokenizer.json" \
		--models "$(TARGET)/shaped" --gpus $(GPUS) $(BENCH)
