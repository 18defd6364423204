/* So far it only loads. */
int cudnnGetVersion(void);
int cudnnGetVersion(void)
{
    return 91900;
}
int cudnnGetCudartVersion(void);
int cudnnGetCudartVersion(void)
{
    return 13000;
}
int cudnnCreate(void);
int cudnnCreate(void)
{
    return 0;
}
int cudnnDestroy(void);
int cudnnDestroy(void)
{
    return 0;
}
int cudnnSetStream(void);
int cudnnSetStream(void)
{
    return 0;
}
int cudnnGetErrorString(void);
int cudnnGetErrorString(void)
{
    return 3000;
}
int cudnnGetLastErrorString(void);
int cudnnGetLastErrorString(void)
{
    return 3000;
}
int cudnnBackendCreateDescriptor(void);
int cudnnBackendCreateDescriptor(void)
{
    return 3000;
}
int cudnnBackendDestroyDescriptor(void);
int cudnnBackendDestroyDescriptor(void)
{
    return 3000;
}
int cudnnBackendSetAttribute(void);
int cudnnBackendSetAttribute(void)
{
    return 3000;
}
int cudnnBackendGetAttribute(void);
int cudnnBackendGetAttribute(void)
{
    return 3000;
}
int cudnnBackendFinalize(void);
int cudnnBackendFinalize(void)
{
    return 3000;
}
int cudnnBackendExecute(void);
int cudnnBackendExecute(void)
{
    return 3000;
}
