static inline vm vm_not(vm a) { return vm_xor(a, vm_splat(1)); }
static inline vm vm_select(vm m, vm a, vm b) { return vm_or(vm_and(m, a), vm_and(vm_not(m), b)); }
static inline vm vi_ne(vi a, vi b) { return vm_not(vi_eq(a, b)); }
static inline vm vi_le(vi a, vi b) { return vm_not(vi_lt(b, a)); }
static inline vm vm_load(const int32_t *p) { return vi_ne(vi_load(p), vi_splat(0)); }
static inline void vm_store(int32_t *p, vm a) { vi_store(p, vi_select(a, vi_splat(1), vi_splat(0))); }
