package model

// An architecture holds what llama.cpp's code knows about a family of models and their files do
// not say. Everything else is inferred from the tensors and metadata that are present.
type architecture struct {
	traits trait
	period int64 // one block in this many sees the whole context, and the others a window
	window int64 // the window if the file names none
	cached int   // if not 0, later blocks reuse the caches of the first this many
}

// everyBlock is a period so long that no block sees the whole context.
const everyBlock = maxBlocks + 1

type trait uint32

const (
	encoder         trait = 1 << iota // attends both ways, so it has no cache
	headless                          // has no output matrix, not even a tied one
	fullFirst                         // a period starts with its full block instead of ending with it
	fixedWindow                       // the file can switch the window off, but not resize it
	windowFrom64                      // only the model of 64 blocks has a window
	unrotated                         // no rotary position embeddings
	scaledInput                       // embeddings are scaled, with no key that says so
	normedValues                      // values are normalised, with no weights
	precise                           // the products that end a block accumulate in f32
	noFlash                           // llama.cpp turns flash attention off
	weighsFirst                       // an expert's share scales its input, not its output
	residualFirst                     // sums overwrite the residual stream, not the block's output
	feedsDraft                        // output rows are picked after the last block
	cachesPredictor                   // unused MTP blocks get a KV cache
	loadsPredictor                    // MTP blocks were at first loaded even if unused
	rollsBack                         // recurrent state is kept for each drafted token
	groupedDelta                      // the delta rule's keys are repeated for each value head
)

func (a architecture) has(t trait) bool { return a.traits&t != 0 }

// architectures is keyed by general.architecture. One that is not here gets an uncertain estimate.
var architectures = map[string]architecture{
	"afmoe":           {period: 4},
	"apertus":         {},
	"arcee":           {},
	"baichuan":        {},
	"bailingmoe":      {},
	"bailingmoe2":     {traits: cachesPredictor},
	"bert":            {traits: encoder | headless | unrotated},
	"bloom":           {traits: unrotated},
	"chatglm":         {},
	"codeshell":       {},
	"cohere2":         {period: 4},
	"cohere2moe":      {traits: fullFirst | feedsDraft | cachesPredictor, period: 4},
	"command-r":       {},
	"dbrx":            {},
	"deci":            {},
	"deepseek":        {},
	"deepseek2":       {traits: cachesPredictor},
	"dots1":           {},
	"ernie4_5":        {},
	"ernie4_5-moe":    {},
	"eurobert":        {traits: encoder | headless},
	"exaone":          {},
	"exaone-moe":      {traits: cachesPredictor, period: 4, window: 128},
	"exaone4":         {traits: windowFrom64 | cachesPredictor, period: 4, window: 4096},
	"falcon":          {},
	"falcon-h1":       {},
	"gemma":           {traits: scaledInput},
	"gemma-embedding": {traits: encoder | scaledInput, period: 6},
	"gemma2":          {traits: scaledInput, period: 2, window: 4096},
	"gemma3":          {traits: scaledInput, period: 6},
	"gemma3n":         {traits: scaledInput | normedValues, period: 5, cached: 20},
	"gemma4":          {traits: scaledInput | normedValues | feedsDraft},
	"glm4":            {traits: precise | cachesPredictor},
	"glm4moe":         {traits: precise | cachesPredictor},
	"gpt-oss":         {traits: feedsDraft, period: 2},
	"gpt2":            {traits: unrotated},
	"gptneox":         {},
	"granite":         {},
	"granitehybrid":   {traits: unrotated},
	"granitemoe":      {},
	"grok":            {traits: noFlash},
	"hunyuan-dense":   {},
	"hunyuan-moe":     {},
	"hunyuan_vl":      {},
	"hy_v3":           {traits: feedsDraft},
	"internlm2":       {},
	"jamba":           {traits: unrotated | residualFirst},
	"jina-bert-v2":    {traits: encoder | headless | unrotated},
	"jina-bert-v3":    {traits: encoder | headless},
	"laguna":          {traits: fullFirst, period: 4},
	"lfm2":            {traits: residualFirst, period: everyBlock},
	"lfm2moe":         {traits: residualFirst},
	"llama":           {},
	"llama4":          {traits: fixedWindow | weighsFirst, period: 4, window: 8192},
	"mamba":           {},
	"mamba2":          {},
	"mellum":          {period: 4},
	"mimo2":           {},
	"minicpm":         {},
	"minicpm3":        {},
	"minimax-m2":      {},
	"mistral3":        {},
	"mistral4":        {},
	"modern-bert":     {traits: encoder | headless | fullFirst, period: 3},
	"mpt":             {traits: unrotated},
	"nemotron":        {},
	"nemotron_h":      {traits: unrotated | feedsDraft | rollsBack},
	"nemotron_h_moe":  {traits: unrotated | feedsDraft | rollsBack},
	"neo-bert":        {traits: encoder | headless},
	"nomic-bert":      {traits: encoder | headless},
	"nomic-bert-moe":  {traits: encoder | headless},
	"olmo":            {},
	"olmo2":           {period: 4},
	"olmoe":           {},
	"openelm":         {},
	"orion":           {},
	"phi2":            {},
	"phi3":            {},
	"phimoe":          {},
	"qwen":            {},
	"qwen2":           {},
	"qwen2moe":        {},
	"qwen2vl":         {},
	"qwen3":           {},
	"qwen35":          {traits: feedsDraft | loadsPredictor | rollsBack},
	"qwen35moe":       {traits: feedsDraft | loadsPredictor | rollsBack},
	"qwen3moe":        {},
	"qwen3next":       {traits: feedsDraft | groupedDelta},
	"qwen3vl":         {},
	"qwen3vlmoe":      {},
	"rwkv7":           {},
	"seed_oss":        {},
	"smallthinker":    {traits: fullFirst, period: 4},
	"smollm3":         {},
	"stablelm":        {},
	"starcoder":       {traits: unrotated},
	"starcoder2":      {},
	"step35":          {traits: feedsDraft},
	"xverse":          {},
}
