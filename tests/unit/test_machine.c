/* What this machine may lack, read from trees laid out as the kernel's sysfs documents them. */
#include "backend/reference/plain_runner.h"
#include "base/clock.h"
#include "bench/ceilings.h"
#include "comm/rendezvous.h"
#include "probes/probe.h"
#include "support.h"
#include "system/sysfs.h"
#include "system/traffic.h"

#include <arpa/inet.h>
#include <unistd.h>

static void assert_json(json_t *value, const char *expected)
{
    char *line = json_line(value);
    assert_string_equal(line, expected);
    free(line);
    json_decref(value);
}

TEST(ports_and_governors_are_read)
{
    char *root = make_temporary_folder();
    assert_json(sysfs_governor(root), "null");
    write_file(root, "sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance\n");
    write_file(root, "sys/devices/system/cpu/cpufreq/policy1/scaling_governor", "powersave\n");
    write_file(root, "sys/devices/system/cpu/cpufreq/policy2/scaling_governor", "performance\n");
    assert_json(sysfs_governor(root), "\"performance,powersave\"");

    write_file(root, "sys/class/net/lo/operstate", "unknown\n");
    write_file(root, "sys/class/net/eth0/device/vendor", "");
    write_file(root, "sys/class/net/eth0/operstate", "up\n");
    write_file(root, "sys/class/net/eth0/speed", "25000\n");
    write_file(root, "sys/class/net/eth0/mtu", "9000\n");
    assert_json(sysfs_network_ports(root),
                "[{\"name\":\"eth0\",\"state\":\"up\",\"rate\":3125000000.0,\"mtu\":9000}]");

    write_file(root, "sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    write_file(root, "sys/class/infiniband/mlx5_0/ports/1/rate", "56 Gb/sec (4X FDR)\n");
    write_file(root, "sys/class/infiniband/mlx5_0/ports/1/link_layer", "InfiniBand\n");
    assert_json(sysfs_infiniband_ports(root),
                "[{\"name\":\"mlx5_0:1\",\"state\":\"ACTIVE\",\"rate\":7000000000.0,\"link_layer\":"
                "\"InfiniBand\"}]");
    remove_folder(root);
}

TEST(traffic_is_counted_once)
{
    char *root = make_temporary_folder();
    write_file(root, "proc/net/dev",
               "Inter-|   Receive  |  Transmit\n"
               "    lo: 7000 1 0 0 0 0 0 0 7000 1 0 0 0 0 0 0\n"
               "  eth0: 100 1 0 0 0 0 0 0 200 1 0 0 0 0 0 0\n"
               " bond0: 100 1 0 0 0 0 0 0 200 1 0 0 0 0 0 0\n"
               "   ib0: 10 1 0 0 0 0 0 0 20 1 0 0 0 0 0 0\n");
    assert_near(host_traffic_read(root).received, 210, 0);
    write_file(root, "sys/class/net/eth0/device/vendor", "");
    write_file(root, "sys/class/net/ib0/device/vendor", "");
    write_file(root, "sys/class/net/ib0/type", "32\n");
    assert_near(host_traffic_read(root).received, 110, 0);
    assert_near(host_traffic_read(root).sent, 220, 0);
    write_file(root, "sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "1000\n");
    assert_near(host_traffic_read(root).sent, 200 + 4000, 0);
    remove_folder(root);
}

TEST(a_process_that_counts_its_children_counts_itself_once)
{
    struct telemetry telemetry;
    json_t *record = record_new("");
    const double before = clock_process_seconds();
    telemetry_init(&telemetry);
    telemetry_count_child(&telemetry, getpid());
    const double cpus = hwloc_bitmap_weight(telemetry.usable), start = clock_seconds();
    for (const double end = clock_process_seconds() + 0.1; clock_process_seconds() < end;)
        continue;
    const double least_span = clock_seconds() - start;
    telemetry_finish(&telemetry, 1, record);
    assert_true(record_value(record, "cpu_utilization") * cpus * least_span <=
                clock_process_seconds() - before);
    json_decref(record);
}

static void write_zone(const char *root, const char *zone, const char *name,
                       const char *microjoules)
{
    const struct phrase folder = format_phrase("%s/sys/class/powercap/intel-rapl:%s", root, zone);
    write_file(folder.text, "name", name);
    write_file(folder.text, "max_energy_range_uj", "10000000\n");
    write_file(folder.text, "energy_uj", microjoules);
}

TEST(energy_adds_the_packages_across_a_wrap)
{
    struct energy_meter meter;
    char *root = make_temporary_folder();
    energy_meter_init(&meter, root);
    assert_string_equal(meter.obstacle, "no power counter");

    write_zone(root, "0", "package-0\n", "1000000\n");
    write_zone(root, "0:0", "core\n", "0\n");
    write_zone(root, "1", "package-1\n", "9000000\n");
    energy_meter_init(&meter, root);
    write_zone(root, "0", "package-0\n", "4000000\n");
    write_zone(root, "0:0", "core\n", "2000000\n");
    write_zone(root, "1", "package-1\n", "500000\n");
    energy_meter_read(&meter);
    assert_null(meter.obstacle);
    assert_near(meter.joules, 3 + 1.5, 1e-9);
    energy_meter_release(&meter);
    remove_folder(root);
}

TEST(only_work_that_competes_for_our_cores_is_contention)
{
    assert_near(contention_of((struct cpu_times){.wall = 10, .own = 10, .busy = 20}, 2, 1), 0, 0);
    assert_near(contention_of((struct cpu_times){.wall = 10, .own = 15, .busy = 20}, 2, 2), 0.25,
                0);
    assert_near(contention_of((struct cpu_times){10, 16, 16, .stolen = 4}, 2, 2), 0.2, 1e-12);
}

TEST(the_arithmetic_load_notices_one_wrong_bit)
{
    for (const char *const *isa = cpu_isa_names; *isa; isa++) {
        struct arithmetic_load load;
        const struct vector_kernels *vector = cpu_vector_kernels(*isa);
        if (!vector)
            continue;
        vector->loads->prepare_arithmetic(&load);
        assert_true(vector->loads->arithmetic(&load, 2));
        load.start[5] *= 1 + 0x1p-12F;
        assert_false(vector->loads->arithmetic(&load, 2));
    }
}

static int products;

static void flips_a_bit_later(const struct kernel *kernel, const struct operands *operands)
{
    plain_runner.run(kernel, operands);
    ((uint32_t *)operands->out[0])[1234] ^= ++products == 6;
}

static void say_nothing(struct progress *progress, const char *phase, double fraction,
                        const char *note)
{
    (void)progress;
    (void)phase;
    (void)fraction;
    (void)note;
}

TEST(a_soak_notices_one_flipped_bit)
{
    const struct kernel_def faulty = {&op_matmul, "faulty", .run = flips_a_bit_later};
    struct progress progress = {say_nothing};
    struct probe probe = {open_device(&reference_backend, 1), .record = record_new("probe"),
                          &progress};
    struct error error;
    probe.device->candidates = (const struct kernel_def *const[]){&faulty, NULL};
    record_metric(probe.record, "peak_flop_rate", 1, "FLOP/s");
    assert_int_equal(probe_soak(&probe, 60, &error), ST_WRONG_RESULT);
    assert_contains(error.text, "another result");
    json_decref(probe.record);
    reference_backend.close(probe.device);
}

static struct address address_of(const char *interface, const char *dotted)
{
    struct address address = {inet_addr(dotted), inet_addr("255.255.255.0")};
    text_append(address.interface, sizeof address.interface, "%s", interface);
    return address;
}

TEST(frameworks_meet_on_the_subnet_that_hosts_share)
{
    const struct member members[] = {{"a", "1"}, {"b", "2"}, {"c", "3"}};
    const struct address bridge = address_of("docker0", "172.17.0.1");
    const struct addresses hosts[] = {
        {{bridge, address_of("bmc", "10.9.0.1"), address_of("eth0", "10.0.0.1")}},
        {{bridge, address_of("ens1", "10.0.0.2")}},
        {{bridge, address_of("routed", "10.5.0.3")}}};
    const char *const interfaces[] = {"eth0", "ens1", "routed"};
    struct rendezvous at;
    for (int rank = 0; rank < 3; rank++) {
        assert_true(rendezvous_choose(hosts, members, 3, rank, &at));
        assert_string_equal(at.address.text, "10.0.0.1");
        assert_string_equal(at.interface.text, interfaces[rank]);
    }
    assert_false(
        rendezvous_choose((struct addresses[]){{{bridge}}, {{bridge}}}, members, 2, 1, &at));
}

RUN_TESTS(CASE(frameworks_meet_on_the_subnet_that_hosts_share), CASE(ports_and_governors_are_read),
          CASE(traffic_is_counted_once),
          CASE(a_process_that_counts_its_children_counts_itself_once),
          CASE(energy_adds_the_packages_across_a_wrap),
          CASE(only_work_that_competes_for_our_cores_is_contention),
          CASE(the_arithmetic_load_notices_one_wrong_bit), CASE(a_soak_notices_one_flipped_bit))
