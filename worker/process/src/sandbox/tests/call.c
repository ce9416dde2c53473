/* `call WHAT TARGET` makes system calls that bash cannot, and fails if they do. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Listens on the loopback, prints the port and waits to be stopped. */
static int serve(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (server < 0 || bind(server, any, size) || listen(server, 8) || getsockname(server, any, &size))
        return -1;
    dprintf(1, "%5d", ntohs(address.sin_port));
    return pause();
}

static long call(const char *what, const char *target) {
    /* A leading @ stands for an abstract name. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct sockaddr *any = (struct sockaddr *)&address;
    strncpy(address.sun_path, target, sizeof address.sun_path - 1);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + strlen(address.sun_path);
    if (target[0] == '@') address.sun_path[0] = 0;
    char zeroes[256] = {0};
    int pair[2];

    if (!strcmp(what, "connect")) {
        int client = socket(AF_UNIX, SOCK_STREAM, 0);
        return client < 0 ? -1 : connect(client, any, size);
    }
    if (!strcmp(what, "send"))
        return socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) ? -1 : sendto(pair[0], "x", 1, 0, any, size);
    if (!strcmp(what, "pair")) return socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    if (!strcmp(what, "truncate"))
        return truncate(target, 0) ? open(target, O_RDONLY | O_TRUNC) : 0;
    if (!strcmp(what, "fchmod")) return fchmod(open(target, O_RDONLY), 0700);
    if (!strcmp(what, "setxattr")) return setxattr(target, "user.note", "x", 1, 0);
    if (!strcmp(what, "unbind"))
        return setsockopt(socket(AF_INET, SOCK_STREAM, 0), SOL_SOCKET, SO_BINDTODEVICE, "", 0);
    if (!strcmp(what, "io_uring")) return syscall(SYS_io_uring_setup, 1, zeroes);
    if (!strcmp(what, "tiocsti")) return ioctl(0, TIOCSTI, "x");
    if (!strcmp(what, "vsock")) return socket(AF_VSOCK, SOCK_STREAM, 0);
    if (!strcmp(what, "serve")) return serve();
    _exit(127);
}

int main(int count, char **arguments) {
    if (count != 3) return 127;
    if (call(arguments[1], arguments[2]) >= 0) return 0;
    perror(arguments[2]);
    return 1;
}
