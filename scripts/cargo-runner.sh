#!/usr/bin/env bash
# Cargo starts every program through this. The end-to-end tests get a Vulkan driver and the validation layer.
set -euo pipefail
if [[ $1 == */deps/end_to_end-* ]]; then
  # shellcheck source=scripts/vulkan-env.sh
  source "$(dirname "$0")/vulkan-env.sh"
fi
exec "$@"
