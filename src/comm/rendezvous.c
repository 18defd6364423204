#include "comm/rendezvous.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

static bool is_allowed(const char *interface, const char *network)
{
    if (network && starts_with(network, "tcp:"))
        return strcmp(interface, network + strlen("tcp:")) == 0;
    return true;
}

static uint32_t number_of(const struct sockaddr *address)
{
    return ((const struct sockaddr_in *)address)->sin_addr.s_addr;
}

static struct addresses own_addresses(const char *network)
{
    struct addresses own = {0};
    struct ifaddrs *list;
    int count = 0;
    if (getifaddrs(&list) != 0)
        return own;
    for (const struct ifaddrs *at = list; at && count < MOST_ADDRESSES; at = at->ifa_next) {
        if (!at->ifa_addr || at->ifa_addr->sa_family != AF_INET || at->ifa_flags & IFF_LOOPBACK ||
            !(at->ifa_flags & IFF_RUNNING) || !is_allowed(at->ifa_name, network))
            continue;
        struct address *next = &own.all[count++];
        *next = (struct address){number_of(at->ifa_addr), number_of(at->ifa_netmask)};
        text_append(next->interface, sizeof next->interface, "%s", at->ifa_name);
    }
    freeifaddrs(list);
    return own;
}

/* Docker gives its bridge the same address on every host, and that leads nowhere. */
static bool is_unique(uint32_t number, const struct addresses *by_rank,
                      const struct member *members, int size, int owner)
{
    for (int rank = 0; rank < size; rank++)
        for (int i = 0; i < MOST_ADDRESSES && !is_same_host(&members[rank], &members[owner]); i++)
            if (by_rank[rank].all[i].number == number)
                return false;
    return number != 0;
}

static const struct address *on_subnet(const struct addresses *list, const struct address *of)
{
    for (int i = 0; i < MOST_ADDRESSES && list->all[i].number; i++)
        if (((list->all[i].number ^ of->number) & of->mask) == 0)
            return &list->all[i];
    return NULL;
}

/* Rank 0's address on the subnet that most ranks share. The others are taken to have a route. */
bool rendezvous_choose(const struct addresses *by_rank, const struct member *members, int size,
                       int rank, struct rendezvous *rendezvous)
{
    const struct address *meeting = NULL;
    int most = 0;
    for (const struct address *at = by_rank->all; at < by_rank->all + MOST_ADDRESSES; at++) {
        int neighbours = 0;
        for (int other = 0; other < size; other++)
            neighbours += on_subnet(&by_rank[other], at) != NULL;
        if (neighbours > most && is_unique(at->number, by_rank, members, size, 0)) {
            most = neighbours;
            meeting = at;
        }
    }
    const struct address *own = meeting ? on_subnet(&by_rank[rank], meeting) : NULL;
    for (int i = 0; i < MOST_ADDRESSES && meeting && !own; i++)
        if (is_unique(by_rank[rank].all[i].number, by_rank, members, size, rank))
            own = &by_rank[rank].all[i];
    if (!own)
        return false;
    inet_ntop(AF_INET, &meeting->number, rendezvous->address.text, sizeof rendezvous->address.text);
    rendezvous->interface = format_phrase("%s", own->interface);
    return true;
}

enum status rendezvous_find(struct team *team, const char *network, struct rendezvous *rendezvous,
                            struct error *error)
{
    *rendezvous = (struct rendezvous){{"127.0.0.1"}, {"lo"}};
    if (!team || team->seating.hosts == 1)
        return ST_OK;
    const struct addresses own = own_addresses(network);
    struct addresses *by_rank = team_gather(team, &own, sizeof own);
    const bool is_found =
        rendezvous_choose(by_rank, team->members, team->size, team->rank, rendezvous);
    free(by_rank);
    return team_agree(team,
                      is_found ? ST_OK
                               : FAIL(error, ST_UNSUPPORTED,
                                      "the framework needs an IPv4 address on each host. "
                                      "--network tcp:INTERFACE names the interface"),
                      error);
}
