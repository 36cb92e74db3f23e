/* The guest's side of QEMU's user networking. */
#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "guest/guest.h"

#define LINK "eth0"

static void set_address(struct sockaddr *out, const char *text)
{
    struct sockaddr_in address = { .sin_family = AF_INET };
    inet_pton(AF_INET, text, &address.sin_addr);
    memcpy(out, &address, sizeof(address));
}

static int raise_link(int fd, const char *name)
{
    struct ifreq request = { .ifr_flags = IFF_UP };
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    return ioctl(fd, SIOCSIFFLAGS, &request);
}

int interfaces_bring_up(void)
{
    /* Only a sandbox whose host has IPv6 gets it, and then at once. */
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/" LINK "/accept_ra", "0"));
    BEST_EFFORT(file_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/" LINK "/accept_dad", "0"));
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq address = { .ifr_name = LINK };
    struct ifreq mask = { .ifr_name = LINK };
    struct rtentry route = { .rt_flags = RTF_UP | RTF_GATEWAY };
    set_address(&address.ifr_addr, MACHINE_ADDRESS);
    set_address(&mask.ifr_netmask, MACHINE_NETMASK);
    set_address(&route.rt_dst, "0.0.0.0");
    set_address(&route.rt_genmask, "0.0.0.0");
    set_address(&route.rt_gateway, MACHINE_ROUTER);
    if (fd < 0 || raise_link(fd, "lo") < 0 || ioctl(fd, SIOCSIFADDR, &address) < 0 ||
        ioctl(fd, SIOCSIFNETMASK, &mask) < 0 || raise_link(fd, LINK) < 0 ||
        ioctl(fd, SIOCADDRT, &route) < 0)
        return negative(-errno);
    return 0;
}

int interfaces_add_ipv6(void)
{
    auto_close int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int link = (int)if_nametoindex(LINK);
    /* The kernel's struct in6_ifreq, whose header clashes with the C library's. */
    struct {
        struct in6_addr address;
        uint32_t prefix;
        int link;
    } own = { .prefix = 64, .link = link };
    struct in6_rtmsg route = { .rtmsg_flags = RTF_UP | RTF_GATEWAY, .rtmsg_ifindex = link };
    inet_pton(AF_INET6, MACHINE_ADDRESS6, &own.address);
    inet_pton(AF_INET6, MACHINE_ROUTER6, &route.rtmsg_gateway);
    if (fd < 0 || ioctl(fd, SIOCSIFADDR, &own) < 0 || ioctl(fd, SIOCADDRT, &route) < 0)
        return errno == EEXIST ? 0 : negative(-errno);
    return 0;
}
