KERNEL scale(const float* in, float* out) { out[INDEX] = 2 * in[INDEX]; }

KERNEL gather(const int* indices, const float* table, float* out) { out[INDEX] = table[indices[INDEX]]; }

KERNEL gather_by_group(const int* __restrict indices, float* __restrict out) { out[indices[GROUP]] = 1; }

KERNEL through_lds(const int* indices, float* out) {
  SHARED int tile[128];
  tile[ITEM] = ITEM < 64 ? ITEM : indices[ITEM];
  barrier();
  out[tile[127 - ITEM]] = 1;
}

KERNEL through_memory(const int* indices, volatile int* staging, float* out) {
  staging[INDEX] = indices[INDEX];
  out[staging[INDEX]] = 1;
}

KERNEL through_lanes(const int* indices, float* out) {
  out[__builtin_amdgcn_ds_bpermute(4 * 5, ITEM == 5 ? indices[0] : 0)] = 1;
}

KERNEL through_carry(const unsigned long* big, float* out) { out[(big[INDEX] & 0xffffffff) + 0xffffffff >> 32] = 1; }

KERNEL count_down(int* counts) {
  while (__atomic_fetch_sub(&counts[INDEX], 1, __ATOMIC_RELAXED) > 0) {}
}

// The first groups branch on what they read. The last one overruns whatever it reads.
KERNEL branch_then_overrun(volatile int* data, int last_group) {
  if (GROUP == last_group) data[INDEX + 1] = 0;
  else if (data[INDEX] > 0) data[INDEX] = 0;
}

KERNEL lds_overrun(int* out, int index) {
  SHARED int tile[64];
  tile[ITEM] = 7;
  barrier();
  out[ITEM] = tile[ITEM + index];
}

DEVICE __attribute__((noinline)) int forever(volatile int* depth) {
  volatile int next = *depth + 1;
  return next ? forever(&next) + next : 0;
}

KERNEL overflow_stack(int* out) { *out = forever(out); }

KERNEL trap_at(int index) {
  if (INDEX == index) __builtin_trap();
}

KERNEL call(void (*function)()) { function(); }

KERNEL illegal() { asm volatile(".long 0xffffffff"); }

KERNEL unsupported() { asm volatile("v_cubeid_f32 v0, v0, v0, v0"); }

KERNEL unsupported_form() { asm volatile("buffer_load_dword v0, v0, s[0:3], 0 idxen"); }

KERNEL spin(volatile int* flag) {
  while (!*flag) {}
}

KERNEL sum_of_four(double* __restrict__ out, const double* __restrict__ in) { *out = in[0] + in[1] + in[2] + in[3]; }

KERNEL sum_of_three(int* __restrict__ out, const int* __restrict__ in) {
  typedef int Three __attribute__((ext_vector_type(3)));
  Three all = *(const Three*)in;
  *out = all.x + all.y + all.z;
}
