package ibv

const mutexWords = 5 // in a pthread_mutex_t
