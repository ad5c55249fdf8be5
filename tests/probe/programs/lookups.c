/* Reaches hipModuleLaunchKernel by name. As a library it wraps that call, as another tool would. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef int launch(void *f, int, int, int, int, int, int, int lds, void *stream, void **parameters, void **extra);

#ifdef WRAPPER
int hipModuleLaunchKernel(void *f, int a, int b, int c, int d, int e, int g, int lds, void *s, void **p, void **extra) {
    puts("wrapped");
    return ((launch *)dlsym(dlopen(WRAPPER, RTLD_NOW), "hipModuleLaunchKernel"))(f, a, b, c, d, e, g, lds, s, p, extra);
}

int getpid(void) { return ((int (*)(void))dlsym(RTLD_NEXT, "getpid"))(); }
#else
int main(int argc, char **argv) {
    if (argc == 1) {
        void *found = dlsym(RTLD_DEFAULT, "hipMalloc");
        printf("%d %d %d\n", !!found, !!dlerror(), !!dlsym(dlopen(NULL, RTLD_NOW), "hipLaunchKernel"));
        return 0;
    }
    void *hip = dlopen(argv[2], RTLD_NOW), *module, *function;
    ((int (*)(void **, char *))dlsym(hip, "hipModuleLoad"))(&module, argv[3]);
    ((int (*)(void **, void *, char *))dlsym(hip, "hipModuleGetFunction"))(&function, module, "tagged");
    launch *call = dlsym(strcmp(argv[1], "default") ? hip : RTLD_DEFAULT, "hipModuleLaunchKernel");
    if (!strcmp(argv[1], "hipGetProcAddress"))
        ((int (*)(char *, void *, int, long, void *))dlsym(hip, argv[1]))("hipModuleLaunchKernel", &call, 600, 0, NULL);
    long value = 9;
    printf("%d\n", call(function, 1, 1, 1, 2048, 1, 1, 0, NULL, (void *[]){&value, &value, &value}, NULL));
    return 0;
}
#endif
