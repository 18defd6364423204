#include "cli/commands.h"
#include "support.h"
#include "system/cgroup.h"

TEST(the_generator_is_splitmix64)
{
    /* The first outputs of the published algorithm from a state of 0. */
    assert_true(random_bits(0, 0) == 0xe220a8397b1dcdafULL);
    assert_true(random_bits(0, 1) == 0x6e789e6aa1b965f4ULL);
}

TEST(normals_have_the_right_moments_however_they_are_cut)
{
    enum { COUNT = 200001 };
    float *values = xcalloc(COUNT, sizeof *values), part[7];
    double moments[5] = {0};
    random_fill_normal(values, 3, 0, COUNT, 2);
    for (int i = 0; i < COUNT; i++)
        for (int power = 1; power <= 4; power++)
            moments[power] += pow(values[i] / 2, power) / COUNT;
    assert_near(moments[1], 0, 0.01);
    assert_near(moments[2], 1, 0.01);
    assert_near(moments[4], 3, 0.08);
    random_fill_normal(part, 3, 100, 7, 2);
    assert_memory_equal(part, values + 100, sizeof part);
    free(values);
}

TEST(a_shuffle_visits_every_index_once)
{
    for (int64_t count = 1; count < 3000; count += count / 3 + 1) {
        bool *seen = xcalloc((size_t)count, sizeof *seen);
        int64_t unmoved = 0;
        for (int64_t i = 0; i < count; i++) {
            const int64_t to = random_permute((uint64_t)count, i, count);
            assert_in_range(to, 0, count - 1);
            assert_false(seen[to]);
            seen[to] = true;
            unmoved += to == i;
        }
        assert_true(unmoved < 8);
        free(seen);
    }
}

TEST(printable_text_keeps_letters_and_loses_controls)
{
    char *text = text_printable("caf\xc3\xa9 \033[2J\n\xff\xc2\x9b\xed\xa0\x80");
    assert_string_equal(text, "caf\xc3\xa9 ?[2J???????");
    free(text);
}

TEST(numbers_have_three_digits)
{
    assert_string_equal(format_number(5.1234).text, "5.12");
    assert_string_equal(format_number(99.96).text, "100");
    assert_string_equal(format_number(12345.6).text, "12346");
    assert_string_equal(format_number(0.001234).text, "0.00123");
    assert_string_equal(format_bytes(1536.0 * 1024 * 1024).text, "1.50 GiB");
}

TEST(every_default_parses_and_shared_flags_agree)
{
    for (const struct command *const *command = commands; *command; command++) {
        for (const struct option_def *const *table = (*command)->options; *table; table++) {
            int64_t config[128];
            options_set_defaults(*table, config);
            for (const struct option_def *option = *table; option->name; option++) {
                const struct option_def *found;
                ASSERT_OK(find_option((*command)->options, option->name, "--", &found, &error));
                assert_ptr_equal(option_find(*table, option->name), option);
                /* The first table parses a flag that several have, and passes it on by name. */
                assert_int_equal(found->type, option->type);
            }
        }
    }
}

/* The files are as the kernel's cgroup documentation gives them. */
TEST(cgroup_v2_limits_come_from_the_tightest_ancestor)
{
    char *root = make_temporary_folder();
    assert_true(isinf(cgroup_cpu_quota(root)));
    write_file(root, "proc/self/cgroup", "0::/job/step\n");
    write_file(root, "sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
    write_file(root, "sys/fs/cgroup/job/step/memory.max", "max\n");
    assert_true(isinf(cgroup_cpu_quota(root)) && isinf(cgroup_memory_left(root)));

    write_file(root, "sys/fs/cgroup/job/cpu.max", "250000 100000\n");
    write_file(root, "sys/fs/cgroup/job/memory.max", "1000\n");
    write_file(root, "sys/fs/cgroup/job/memory.current", "700\n");
    write_file(root, "sys/fs/cgroup/job/memory.stat",
               "anon 1\ninactive_file 200\nactive_file 50\n");
    assert_near(cgroup_cpu_quota(root), 2.5, 0);
    assert_near(cgroup_memory_left(root), 550, 0);
    remove_folder(root);
}

TEST(cgroup_v1_limits_are_found_inside_a_container)
{
    char *root = make_temporary_folder();
    write_file(root, "proc/self/cgroup",
               "5:cpuset:/x\n4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n");
    write_file(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
    write_file(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
    write_file(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
    write_file(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "1096\n");
    write_file(root, "sys/fs/cgroup/memory/memory.stat",
               "inactive_file 1\ntotal_inactive_file 96\n");
    assert_near(cgroup_cpu_quota(root), 3, 0);
    assert_near(cgroup_memory_left(root), 3096, 0);
    write_file(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_true(isinf(cgroup_cpu_quota(root)));
    remove_folder(root);
}

RUN_TESTS(CASE(the_generator_is_splitmix64),
          CASE(normals_have_the_right_moments_however_they_are_cut),
          CASE(a_shuffle_visits_every_index_once),
          CASE(printable_text_keeps_letters_and_loses_controls), CASE(numbers_have_three_digits),
          CASE(every_default_parses_and_shared_flags_agree),
          CASE(cgroup_v2_limits_come_from_the_tightest_ancestor),
          CASE(cgroup_v1_limits_are_found_inside_a_container))
