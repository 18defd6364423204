/* The collectives on any number of ranks, all in this process, over a stand-in for MPI that
 * delivers messages late and in a random order. */
#include "support.h"

#include "comm/gpu_seats.h"
#include "comm/lanes.h"
#include "comm/transport.h"

enum { MOST_RANKS = 9, MOST_POSTED = 2 * MOST_RANKS * LANES_IN_FLIGHT };

static struct posted {
    void *data;
    int bytes, from, to, tag;
    bool is_live, is_send, is_done;
} posted[MOST_POSTED];
static int current_rank;
static uint64_t draws;

static bool post(struct posted message, struct request *request)
{
    struct posted *free_place = posted;
    while (free_place->is_live)
        free_place++;
    request->handle = memcpy(free_place, &message, sizeof message);
    return true;
}

static bool post_send(const void *data, int bytes, int to, int tag, struct request *request)
{
    return post((struct posted){(void *)data, bytes, current_rank, to, tag, true, true}, request);
}

static bool post_receive(void *data, int bytes, int from, int tag, struct request *request)
{
    return post((struct posted){data, bytes, from, current_rank, tag, true}, request);
}

/* A send ends only once it is received, so an order that could deadlock does. */
static bool deliver(struct request *request, bool *is_done)
{
    struct posted *own = request->handle;
    for (struct posted *other = posted; other < posted + MOST_POSTED && !own->is_done; other++) {
        if (!other->is_live || other->is_done || other->is_send == own->is_send ||
            other->from != own->from || other->to != own->to || other->tag != own->tag ||
            random_bits(1, draws++) % 3)
            continue;
        assert_int_equal(own->bytes, other->bytes);
        memcpy((own->is_send ? other : own)->data, (own->is_send ? own : other)->data,
               (size_t)own->bytes);
        own->is_done = other->is_done = true;
    }
    *is_done = own->is_done;
    own->is_live = !own->is_done;
    return true;
}

static const struct mpi_module in_process = {
    .send = post_send, .receive = post_receive, .test = deliver};

static float start_value(int rank, size_t index)
{
    return (float)(random_bits((uint64_t)rank, index) % 16);
}

/* Runs two of the operation, one behind the other, on the two halves of each rank's buffer. */
static void run_on_all(struct operation shape, int ranks, float **buffers)
{
    struct lanes lanes[MOST_RANKS];
    struct operation operations[MOST_RANKS][2];
    for (current_rank = 0; current_rank < ranks; current_rank++) {
        lanes_init(&lanes[current_rank], &in_process);
        for (size_t half = 0; half < 2; half++) {
            struct operation *operation =
                memcpy(&operations[current_rank][half], &shape, sizeof shape);
            operation->data = (char *)buffers[current_rank] + half * shape.bytes;
            operation->rank = current_rank;
            operation->ranks = ranks;
            lanes_add(&lanes[current_rank], operation);
        }
    }
    for (int sweep = 0, busy = 1; busy; sweep++) {
        assert_true(sweep < 10000);
        for (busy = current_rank = 0; current_rank < ranks; current_rank++) {
            lanes_advance(&lanes[current_rank]);
            busy += lanes[current_rank].last != NULL;
        }
    }
    for (int rank = 0; rank < ranks; rank++)
        lanes_release(&lanes[rank]);
}

static float expected_value(const struct operation *shape, size_t index)
{
    const int owner = (int)(index * sizeof(float) % shape->bytes / operation_block_bytes(shape));
    if (shape->kind == BROADCAST || shape->kind == ALL_GATHER)
        return start_value(shape->kind == BROADCAST ? shape->root : owner, index);
    float sum = 0;
    for (int rank = 0; rank < shape->ranks; rank++)
        sum += start_value(rank, index);
    return sum;
}

static void check_collective(struct operation shape)
{
    const size_t count = 2 * shape.bytes / sizeof(float), block = operation_block_bytes(&shape);
    float *buffers[MOST_RANKS];
    for (int rank = 0; rank < shape.ranks; rank++) {
        buffers[rank] = xcalloc(count, sizeof(float));
        for (size_t i = 0; i < count; i++)
            buffers[rank][i] = start_value(rank, i);
    }
    run_on_all(shape, shape.ranks, buffers);
    for (size_t i = 0; i < count; i++) {
        const float expected = expected_value(&shape, i);
        const size_t owner = i * sizeof(float) % shape.bytes / block;
        for (int rank = 0; rank < shape.ranks; rank++)
            if (buffers[rank][i] != expected &&
                (shape.kind != REDUCE_SCATTER || owner == (size_t)rank))
                fail_test("kind %d, %d ranks, %zu bytes: element %zu of rank %d", shape.kind,
                          shape.ranks, shape.bytes, i, rank);
    }
    for (int rank = 0; rank < shape.ranks; rank++)
        free(buffers[rank]);
}

TEST(every_collective_is_right_for_any_ranks_and_size)
{
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++) {
        const size_t counts[] = {1, 7, 1000, 40001, ranks <= 3 ? 1200007 : 2};
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            struct operation shape = {
                .bytes = counts[i] * sizeof(float), .root = ranks / 2, .ranks = ranks};
            for (shape.kind = ALL_REDUCE; shape.kind <= BROADCAST; shape.kind++)
                check_collective(shape);
            /* These sums are whole numbers under 256, which both formats hold exactly. */
            shape.kind = ALL_REDUCE;
            shape.compression = ranks % 2 ? COMPRESS_FP16 : COMPRESS_BF16;
            check_collective(shape);
        }
    }
}

TEST(sums_that_round_have_the_same_bits_on_every_rank)
{
    enum { RANKS = 5, COUNT = 300 };
    float *buffers[RANKS];
    for (enum compression compression = COMPRESS_NONE; compression <= COMPRESS_BF16;
         compression++) {
        for (int rank = 0; rank < RANKS; rank++)
            random_fill_normal(buffers[rank] = xcalloc(COUNT, sizeof(float)), (uint64_t)rank, 0,
                               COUNT, 1);
        run_on_all((struct operation){ALL_REDUCE, .bytes = COUNT / 2 * sizeof(float),
                                      .compression = compression},
                   RANKS, buffers);
        for (int rank = RANKS - 1; rank >= 0; rank--) {
            assert_memory_equal(buffers[rank], buffers[0], COUNT * sizeof(float));
            free(buffers[rank]);
        }
    }
}

/* IEEE 754's definition, for a format with that many bits of mantissa and that bias. */
static double value_of_bits(unsigned bits, int mantissa, int bias)
{
    const int exponent = (int)(bits >> mantissa), fraction = (int)(bits & ((1U << mantissa) - 1));
    return exponent ? ldexp((1 << mantissa) + fraction, exponent - bias - mantissa)
                    : ldexp(fraction, 1 - bias - mantissa);
}

static unsigned encoded(enum compression compression, float value)
{
    uint16_t bits;
    wire_encode(compression, &value, &bits, 1);
    return bits;
}

static void check_format(enum compression compression, int mantissa, int bias)
{
    const unsigned infinite = (unsigned)(2 * bias + 1) << mantissa;
    float decoded;
    for (unsigned bits = 0; bits < infinite; bits++) {
        const double exact = value_of_bits(bits, mantissa, bias);
        const float halfway = (float)((exact + value_of_bits(bits + 1, mantissa, bias)) / 2);
        wire_decode(compression, &(uint16_t){(uint16_t)(bits | 0x8000)}, &decoded, 1);
        assert_true(decoded == -exact);
        assert_int_equal(encoded(compression, (float)-exact), bits | 0x8000);
        assert_int_equal(encoded(compression, halfway), bits + bits % 2);
        assert_int_equal(encoded(compression, nextafterf(halfway, 0)), bits);
        assert_int_equal(encoded(compression, nextafterf(halfway, INFINITY)), bits + 1);
    }
    assert_int_equal(encoded(compression, INFINITY), infinite);
    wire_decode(compression, &(uint16_t){(uint16_t)infinite}, &decoded, 1);
    assert_true(isinf(decoded));
    wire_decode(compression, &(uint16_t){(uint16_t)encoded(compression, NAN)}, &decoded, 1);
    assert_true(isnan(decoded));
}

TEST(sixteen_bit_forms_round_to_nearest_even)
{
    check_format(COMPRESS_FP16, 10, 15);
    check_format(COMPRESS_BF16, 7, 127);
}

TEST(infiniband_is_told_by_its_counters)
{
    static const char counter[] = "sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data";
    char *root = make_temporary_folder();
    assert_false(infiniband_is_up(root));
    write_file(root, "sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    write_file(root, counter, "1000\n");
    assert_true(infiniband_is_up(root));
    const struct traffic_counters before = traffic_counters_read(root);
    assert_string_equal(transport_name(&before, &before, 8000, false).text, "unknown");
    write_file(root, counter, "3000\n");
    const struct traffic_counters after = traffic_counters_read(root);
    assert_string_equal(transport_name(&before, &after, 8000, false).text, "infiniband");
    assert_string_equal(transport_name(&before, &after, 8000, true).text, "shared memory");
    remove_folder(root);
}

static cpu_set_t cpus_from(int first, int end)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = first; cpu < end; cpu++)
        CPU_SET(cpu, &cpus);
    return cpus;
}

static bool are_cpus(cpu_set_t cpus, int first, int end)
{
    const cpu_set_t expected = cpus_from(first, end);
    return CPU_EQUAL(&cpus, &expected);
}

TEST(ranks_move_near_their_gpus_if_there_is_room)
{
    char *root = make_temporary_folder();
    write_file(root, "sys/bus/pci/devices/0000:1a:00.0/local_cpulist", "0-3\n");
    write_file(root, "sys/bus/pci/devices/0000:b1:00.0/local_cpulist", "4-7,12-15\n");
    const char *const ids[] = {"0000:1A:00.0", "0000:B1:00.0", "0000:B1:00.0"};
    for (int end = 5; end <= 6; end++) {
        const cpu_set_t allowed = cpus_from(1, end);
        struct member members[3];
        cpu_set_t near[3];
        for (int rank = 0; rank < 3; rank++) {
            members[rank] = (struct member){.cpus = allowed};
            near[rank] = cpus_near(root, ids[rank], &allowed);
        }
        members_move_near(members, near, 3, 1);
        assert_true(are_cpus(members[0].cpus, 1, end == 6 ? 4 : end));
        assert_true(are_cpus(members[2].cpus, end == 6 ? 4 : 1, end));
        assert_true(are_cpus(cpus_near(root, "0000:00:00.0", &allowed), 1, end));
    }
    remove_folder(root);
}

TEST(gpus_are_shared_out_within_each_machine)
{
    const struct member members[] = {
        {.machine = "a"}, {.machine = "b"}, {.machine = "a"}, {.machine = "a"}};
    const struct gpu_offer offers[] = {{2, {7, 8}}, {2, {7, 8}}, {1, {7}}, {2, {8, 7}}};
    const int places[] = {1, 0, 0, NO_GPU};
    for (int rank = 0; rank < 4; rank++)
        assert_int_equal(gpu_match(members, offers, 4, rank).place, places[rank]);
    assert_int_equal(gpu_match(members, offers, 4, 3).ranks, 3);
    assert_int_equal(gpu_match(members, offers, 4, 3).offered, 2);
}

RUN_TESTS(CASE(every_collective_is_right_for_any_ranks_and_size),
          CASE(sums_that_round_have_the_same_bits_on_every_rank),
          CASE(sixteen_bit_forms_round_to_nearest_even), CASE(infiniband_is_told_by_its_counters),
          CASE(ranks_move_near_their_gpus_if_there_is_room),
          CASE(gpus_are_shared_out_within_each_machine))
