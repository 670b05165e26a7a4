// Preloaded into Slurm, which cannot be told to listen on loopback only.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <netinet/in.h>

int bind(int socket, __CONST_SOCKADDR_ARG wanted, socklen_t length) {
    int (*real)(int, const void *, socklen_t) = dlsym(RTLD_NEXT, "bind");
    const struct sockaddr_in *address = wanted.__sockaddr_in__;
    if (address->sin_family != AF_INET || address->sin_addr.s_addr != INADDR_ANY) return real(socket, address, length);
    struct sockaddr_in local = {AF_INET, address->sin_port, {htonl(INADDR_LOOPBACK)}};
    return real(socket, &local, sizeof local);
}
