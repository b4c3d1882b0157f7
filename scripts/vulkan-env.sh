# shellcheck shell=bash
# Source this to run Vulkan under the validation layer, with its synchronisation checks on.
#
# With micromamba, it installs lavapipe, the layer and spirv-val from conda-forge on first use, and selects that
# driver unless VK_ICD_FILENAMES names another. Without it, the system's own are used.

tosac_vulkan=${TOSAC_VULKAN_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/tosac-vulkan}

if [[ ! -x $tosac_vulkan/bin/spirv-val ]] && command -v micromamba >/dev/null; then
  echo "Installing lavapipe and the Vulkan tools in $tosac_vulkan" >&2
  micromamba create --yes --quiet --prefix "$tosac_vulkan" --channel conda-forge \
    'mesa-lavapipe>=26' libvulkan-loader vulkan-validation-layers spirv-tools >&2
fi

if [[ -x $tosac_vulkan/bin/spirv-val ]]; then
  # Only Vulkan's own files go on the search paths, since the prefix's other libraries would shadow the C compiler's.
  if [[ ! -f $tosac_vulkan/selected/layer.json ]]; then
    mkdir -p "$tosac_vulkan/selected"
    ln -sf ../lib/libvulkan.so.1 "$tosac_vulkan/selected/"
    sed 's|"libVkLayer_|"../lib/libVkLayer_|' \
      "$tosac_vulkan/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" >"$tosac_vulkan/selected/layer.json"
  fi
  # These come first, since Debian 12's do not know cooperative matrices.
  if [[ ! -x $tosac_vulkan/selected/spirv-dis ]]; then
    ln -sf ../bin/spirv-val ../bin/spirv-dis "$tosac_vulkan/selected/"
  fi
  # Another driver may load the system's C++ library, which is too old for the layer. The loader would then go on without it.
  if [[ -n ${VK_ICD_FILENAMES:-} && $VK_ICD_FILENAMES != "$tosac_vulkan"/* ]]; then
    mkdir -p "$tosac_vulkan/cxx"
    [[ -e $tosac_vulkan/cxx/libstdc++.so.6 ]] || ln -sf ../lib/libstdc++.so.6 ../lib/libgcc_s.so.1 "$tosac_vulkan/cxx/"
    export LD_LIBRARY_PATH=$tosac_vulkan/cxx${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
  export PATH=$tosac_vulkan/selected:$PATH:$tosac_vulkan/bin
  export LD_LIBRARY_PATH=$tosac_vulkan/selected${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export VK_LAYER_PATH=$tosac_vulkan/selected
  export VK_ICD_FILENAMES=${VK_ICD_FILENAMES:-$(echo "$tosac_vulkan"/share/vulkan/icd.d/lvp_icd.*.json)}
else
  # Older releases of the layer know only this setting.
  export VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
fi

export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_VALIDATE_SYNC=1
# Without this the layer does not look at what shaders read and write.
export VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
unset tosac_vulkan
