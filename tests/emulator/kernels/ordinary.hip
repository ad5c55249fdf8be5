KERNEL saxpy(int n, float a, const float* x, float* y) {
  int i = INDEX;
  if (i < n) y[i] = __builtin_fmaf(a, x[i], y[i]);
}

KERNEL tree_sum(const int* in, int* sums) {
  SHARED int tile[256];
  tile[ITEM] = in[INDEX];
  barrier();
  for (unsigned step = 128; step; step /= 2) {
    if (ITEM < step) tile[ITEM] += tile[ITEM + step];
    barrier();
  }
  if (ITEM == 0) sums[GROUP] = tile[0];
}

// Most waves have ended by the time the rest meet.
KERNEL reverse_after_early_exit(int* data) {
  SHARED int tile[128];
  if (ITEM >= 128) return;
  tile[ITEM] = data[GROUP * 128 + ITEM];
  barrier();
  data[GROUP * 128 + ITEM] = tile[127 - ITEM];
}

KERNEL coordinates(unsigned* out, int width, int height) {
  unsigned x = INDEX;
  unsigned y = __builtin_amdgcn_workgroup_id_y() * __builtin_amdgcn_workgroup_size_y() + __builtin_amdgcn_workitem_id_y();
  unsigned z = __builtin_amdgcn_workgroup_id_z() * __builtin_amdgcn_workgroup_size_z() + __builtin_amdgcn_workitem_id_z();
  out[(z * height + y) * width + x] += x | y << 8 | z << 16;
}

KERNEL collatz(int* steps) {
  int count = 0;
  for (unsigned long n = INDEX + 1; n != 1; n = n & 1 ? 3 * n + 1 : n / 2) count++;
  steps[INDEX] = count;
}

DEVICE __attribute__((noinline)) int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
DEVICE __attribute__((noinline)) int square(int n) { return n * n; }
DEVICE int (*functions[])(int) = {fibonacci, square};

KERNEL calls(int* out) { out[INDEX] = functions[INDEX / 100 % 2](INDEX % 7); }

DEVICE __attribute__((noinline)) void add_to(int* anywhere, int value) { *anywhere += value; }

KERNEL every_space(int* out) {
  SHARED int in_lds[128];
  int in_scratch = 1000;
  in_lds[ITEM] = 2000;
  add_to(ITEM % 3 == 0 ? &in_scratch : ITEM % 3 == 1 ? &in_lds[ITEM] : &out[INDEX], INDEX);
  out[INDEX] += 2 * in_scratch + 3 * in_lds[ITEM];
}

KERNEL indexed_registers(const int* in, int* out) {
  typedef int sixteen __attribute__((ext_vector_type(16)));
  sixteen values = ((const sixteen*)in)[INDEX];
  values[GROUP % 16] = -1;
  out[INDEX] = values[in[INDEX] & 15];
}

KERNEL atomics(unsigned* tickets, unsigned* counters, unsigned long* largest, float* total, int bins) {
  SHARED unsigned in_group;
  in_group = 0;
  barrier();
  tickets[INDEX] = __atomic_fetch_add(&counters[INDEX % bins], 1, __ATOMIC_RELAXED);
  __atomic_fetch_add(&in_group, ITEM, __ATOMIC_RELAXED);
  barrier();
  __atomic_fetch_max(largest, (unsigned long)INDEX << 32 | in_group, __ATOMIC_RELAXED);
  __hip_atomic_fetch_add(total, 1.0f, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}

template <class T> DEVICE void add_up(const T* in, T* totals, T* found) {
  found[INDEX] = __hip_atomic_fetch_add(totals + INDEX % 3, in[INDEX], __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
KERNEL add_float32(const float* in, float* totals, float* found) { add_up(in, totals, found); }
KERNEL add_float64(const double* in, double* totals, double* found) { add_up(in, totals, found); }

// Each group waits for its neighbour, without sleeping.
KERNEL relay(int* values, int direction) {
  int* mine = values + 1 + GROUP;
  if (ITEM) return;
  int seen;
  while (!(seen = __atomic_load_n(mine - direction, __ATOMIC_ACQUIRE))) {}
  __atomic_store_n(mine, seen + 1, __ATOMIC_RELEASE);
}

KERNEL grid_barrier(int* arrived, int* seen, int groups) {
  if (ITEM == 0) {
    __atomic_fetch_add(arrived, 1, __ATOMIC_RELEASE);
    while (__atomic_load_n(arrived, __ATOMIC_ACQUIRE) < groups) {}
  }
  barrier();
  seen[INDEX] = *(volatile int*)arrived;
}

#ifdef __gfx900__
extern "C" DEVICE void __ockl_grid_sync();

KERNEL rotate_grid(int* values, int count) {
  for (int round = 0; round < 3; round++) {
    int value = values[(INDEX + 40000) % count];
    __ockl_grid_sync();
    values[INDEX] = value;
    __ockl_grid_sync();
  }
}
#endif

KERNEL ask_host(int* mailbox) {
  __builtin_amdgcn_s_sendmsg(1, 42);
  while (!__atomic_load_n(mailbox, __ATOMIC_ACQUIRE)) __builtin_amdgcn_s_sleep(1);
  __atomic_fetch_add(mailbox + 1, mailbox[0], __ATOMIC_RELAXED);
}
