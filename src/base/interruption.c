#include "base/interruption.h"

#include "base/memory.h"

#include <signal.h>

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t interrupted; /* a signal handler has nowhere else to write */

static void note_interruption(int signal_number)
{
    (void)signal_number;
    interrupted = 1;
}

void interruption_watch(void)
{
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        struct sigaction action = {.sa_handler = note_interruption, .sa_flags = SA_RESTART}, old;
        /* nohup asks for SIGHUP to be ignored, and is obeyed. */
        sigaction(STOP_SIGNALS[i], NULL, &old);
        if (STOP_SIGNALS[i] != SIGHUP || old.sa_handler != SIG_IGN)
            sigaction(STOP_SIGNALS[i], &action, NULL);
    }
}

bool interruption_requested(void)
{
    return interrupted;
}
