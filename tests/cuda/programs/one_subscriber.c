/* Stands in for libcupti, which does not start without a GPU: one subscriber, and a way to make a callback. */
#include <stdlib.h>
#include <string.h>

static void (*subscriber)(void *, int, unsigned, const void *);
static char enabled[8][2048];

int cuptiSubscribe(void **handle, void *callback, void *data) {
    if (subscriber || getenv("TAKEN")) return 39;
    *handle = subscriber = callback;
    return 0;
}

int cuptiUnsubscribe(void *handle) { return subscriber = NULL, memset(enabled, 0, sizeof enabled), 0; }
int cuptiFinalize(void) { return cuptiUnsubscribe(NULL); }
int cuptiEnableCallback(unsigned on, void *handle, int domain, unsigned id) { return enabled[domain][id] = on, 0; }
int cuptiEnableDomain(unsigned on, void *handle, int domain) { return memset(enabled[domain], on, 2048), 0; }

int cuptiGetCallbackName(int domain, unsigned id, const char **name) {
    *name = id == 1 ? "cuCtxSynchronize" : "cuCtxGetCurrent";
    return domain != 1 || id > 2;
}

void leave_driver_call(unsigned id, int status) {
    const void *data[6] = {(void *)1, "cuCtxSynchronize", NULL, &status};
    if (subscriber && enabled[1][id]) subscriber(NULL, 1, id, data);
}
