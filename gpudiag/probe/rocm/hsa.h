/* Calling the runtime through the table that it handed over, and replacing entries of that table. */
#pragma once
#include "../probe.h"
#include "abi.h"

#define CALL_ID(table, slot, name) CALL_##name,
enum call { CALLS(CALL_ID) CALL_COUNT };

/* Every argument of these calls is an integer or a pointer, and a callee ignores those it does not have.
 * So this one type serves for all of them, on x86-64 and AArch64 alike. */
typedef uint64_t word;
typedef word any_call(word, word, word, word, word, word, word, word, word, word);

/* The runtime's own; NULL where this version lacks the call. They need no lock. */
extern any_call *runtime_calls[CALL_COUNT];

#define CALL_WITH(call, a, b, c, d, e, f, g, h, ...) \
    runtime_calls[call]((word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f), (word)(g), (word)(h), 0, 0)
#define CALL(call, ...) CALL_WITH(call, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0)
#define HSA(name, ...) as_status(CALL(CALL_##name, __VA_ARGS__))
static inline status as_status(word result) { return result; }

/* False if the table is of a kind that the probe does not know. */
bool hsa_adopt(struct api_table *table);
/* Puts `replacement` in the table and returns what was there, which may be an earlier replacement of ours.
 * Does nothing, and returns NULL, if this runtime lacks the call. */
any_call *hsa_replace(enum call call, void *replacement);
const char *hsa_name(enum call call);
