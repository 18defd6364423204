/* So far it only loads. */
int cublasLtGetVersion(void);
int cublasLtGetVersion(void)
{
    return 130100;
}
int cublasLtCreate(void);
int cublasLtCreate(void)
{
    return 0;
}
int cublasLtDestroy(void);
int cublasLtDestroy(void)
{
    return 0;
}
int cublasLtGetStatusName(void);
int cublasLtGetStatusName(void)
{
    return 15;
}
int cublasLtMatmulDescCreate(void);
int cublasLtMatmulDescCreate(void)
{
    return 15;
}
int cublasLtMatmulDescDestroy(void);
int cublasLtMatmulDescDestroy(void)
{
    return 15;
}
int cublasLtMatmulDescSetAttribute(void);
int cublasLtMatmulDescSetAttribute(void)
{
    return 15;
}
int cublasLtMatrixLayoutCreate(void);
int cublasLtMatrixLayoutCreate(void)
{
    return 15;
}
int cublasLtMatrixLayoutDestroy(void);
int cublasLtMatrixLayoutDestroy(void)
{
    return 15;
}
int cublasLtMatrixLayoutSetAttribute(void);
int cublasLtMatrixLayoutSetAttribute(void)
{
    return 15;
}
int cublasLtMatmulPreferenceCreate(void);
int cublasLtMatmulPreferenceCreate(void)
{
    return 15;
}
int cublasLtMatmulPreferenceDestroy(void);
int cublasLtMatmulPreferenceDestroy(void)
{
    return 15;
}
int cublasLtMatmulPreferenceSetAttribute(void);
int cublasLtMatmulPreferenceSetAttribute(void)
{
    return 15;
}
int cublasLtMatmulAlgoGetHeuristic(void);
int cublasLtMatmulAlgoGetHeuristic(void)
{
    return 15;
}
int cublasLtMatmul(void);
int cublasLtMatmul(void)
{
    return 15;
}
