#include <bit>
#include <cstring>
#include <limits>

#include "core/base/text.h"
#include "gpu/ptx/launch.h"
#include "gpu/ptx/module.h"
#include "tests/ptx/kernels.h"
#include "tests/support/errors.h"

// What instructions compute, and which are refused.

namespace embsim::ptx {
namespace {

/// Runs some PTX on one warp, with `lane` set. Returns what it leaves in `r` in lane 5.
std::uint32_t run(const std::string& code, const std::string& functions = {},
                  const std::string& directives = {}) {
  Machine machine;
  Module module(fmt::format(R"(.version 8.0
      .target sm_80 /* a comment
      of two lines */ .address_size 64
      .global .b32 g[4] = {{0x44332211, 2, 3, 4}}; .global .f32 v[4]; .shared .b32 tile[128]; {}
      .visible .entry test(.param .u64 .ptr .global .align 4 out) {} {{
        .reg .b32 r, lane, %t<4>; .reg .b64 address; .reg .pred p, q; .reg .b16 h;
        mov.u32 lane, %laneid;
        {}
        setp.eq.u32 p, lane, 5;
        ld.param.u64 address, [out];
        @p st.global.b32 [address + 0], r;
      }})",
                            functions, directives, code),
                machine.memory);
  const Storage* result = machine.memory.allocate(4, Placement::device, 0);
  KernelCall call{&module.kernel("test"), {1, 1, 1}, {32, 1, 1}};
  std::memcpy(call.arguments.emplace_back(8).data(), &result->address, 8);
  const Clock clock;
  Launch launch{machine, call, *call.kernel, clock, 0, 0};
  run_grid(launch);
  std::uint32_t value = 0;
  result->read(0, 4, &value);
  return value;
}

TEST_CASE("code that nvcc compiled computes what the host's does", "[ptx]") {
  std::vector<std::uint64_t> inputs{0, 1, 5, 0x80000000, 0xffffffff, ~0ULL, 1ULL << 63, 0x7fffffff};
  for (const float value : {0.5F, -2.5F, 1e-40F, 3e-6F, 65519.0F, 65520.0F, 1.00048828125F, 3e38F,
                            std::numeric_limits<float>::infinity()}) {
    inputs.push_back(std::bit_cast<std::uint32_t>(value));
    inputs.push_back(std::bit_cast<std::uint64_t>(double{value} * (1 + 0x1p-40)));
  }
  for (Random random(1); inputs.size() < 64;) inputs.push_back(random.next() >> random.below(40));

  const std::vector expected = evaluate(inputs, false), actual = evaluate(inputs, true);
  std::map<std::size_t, std::string> wrong;
  for (std::size_t k = 0; k < expected.size(); ++k) {
    if (actual[k] == expected[k]) continue;
    const std::size_t pair = k / kExpressions;
    wrong[k % kExpressions] =
        fmt::format("of {:#x} and {:#x} is {:#x}, not {:#x}", inputs[pair / inputs.size()],
                    inputs[pair % inputs.size()], actual[k], expected[k]);
  }
  CHECK(fmt::format("{}", wrong) == "{}");
}

TEST_CASE("instructions that C++ cannot ask for follow the specification", "[ptx]") {
  const auto [code, expected] = GENERATE(table<std::string, std::uint32_t>({
      {"prmt.b32 r, 0x33221100, 0xf7665544, 0xf714;", 0xfff71144},
      {"lop3.b32 r, 0xf0, 0xcc, 0xaa, 0xe8;", 0xe8},
      {"bfe.s32 r, 0x00000a00, 8, 4;", 0xfffffffa},
      {"bfe.u32 r, 0xf0000000, 30, 8;", 3},
      {"bfi.b32 r, 0xff, 0x1234, 4, 4;", 0x12f4},
      {"bfind.s32 r, -8;", 2},
      {"bfind.shiftamt.u32 r, 0;", 0xffffffff},
      {"brev.b32 r, 0b110;", 0x60000000},
      {"bmsk.clamp.b32 r, 28, 40;", 0xf0000000},
      {"fns.b32 r, 0xaaaaaaaa, 3, 2;", 5},
      {"shf.r.clamp.b32 r, 1, 2, 77;", 2},
      {"shr.s32 r, -5, 40;", 0xffffffff},
      {"shl.b32 r, 1, 32;", 0},
      {"sub.cc.u32 %t0, 1, 2; subc.u32 r, 010, 0;", 7},
      {"cvt.sat.s8.s32 h, -300; cvt.s32.s16 r, h;", 0xffffff80},
      {"cvt.rzi.u32.f32 r, -1.5;", 0},
      {"cvt.rni.s32.f32 r, 0f7fc00000;", 0},
      {"cvt.rmi.s32.f64 r, 1e+30;", 0x7fffffff},
      {"cvt.rp.f32.u32 r, 16777217;", 0x4b800001},
      {"cvt.rn.bf16x2.f32 r, 1.0, -2.0;", 0x3f80c000},
      {"add.rm.f32 r, 1.0, -1e-30;", 0x3f7fffff},
      {"mul.ftz.f32 r, 0f00000001, 1e30;", 0},
      {"add.sat.f32 r, 0.75, 0.75;", 0x3f800000},
      {"min.f32 r, 0f7fc00000, 2.0;", 0x40000000},
      {"max.f32 r, -0.0, 0.0;", 0},
      {"fma.rn.f16x2 r, 0x40003c00, 0x42004200, 0x3c003c00;", 0x47004400},
      {"setp.lt.s32 p, 1, 2; setp.gt.and.u32 p|q, 1, 2, p; selp.b32 r, 7, 9, q;", 7},
      {"set.ge.u32.f32 r, 2.0, 1.0;", 0xffffffff},
      {"redux.sync.max.s32 r, lane, -1;", 31},
      {"setp.lt.u32 p, lane, 3; vote.sync.ballot.b32 r, !p, -1;", 0xfffffff8},
      {"shfl.sync.up.b32 %t0|p, lane, 6, 0, -1; selp.b32 r, 99, %t0, p;", 5},
      {"and.b32 %t0, lane, 1; match.any.sync.b32 r, %t0, -1;", 0xaaaaaaaa},
      {".shared .b32 s; st.shared.b32 [s], 0; bar.sync 0; atom.shared.inc.u32 r, [s], 9;"
       "bar.sync 0; ld.shared.b32 r, [s];",
       2},
      {"and.b32 %t0, lane, 1; ways: .branchtargets even, odd; brx.idx %t0, ways;"
       "even: mov.b32 r, 1; bra done; odd: activemask.b32 r; done:",
       0xaaaaaaaa},
      // Lanes meet again where their ways do, though that is earlier in the text.
      {"setp.lt.u32 p, lane, 9; @p bra far; join: activemask.b32 r; bra end; far: bra join; end:",
       0xffffffff},
      {"mov.b32 r, 1; { .reg .b32 r; mov.b32 r, 2; }", 1},
      {"dp4a.u32.s32 r, 0xff000302, 0xff00fe05, 1000;", 1000 + 10 - 6 - 255},
      {"dp2a.hi.s32.u32 r, 0xffff0003, 0x8002ffff, 0;", static_cast<std::uint32_t>(6 - 128)},
      {"mad24.lo.s32 r, 0x1fffffe, 3, 7;", 1},
      {"mul24.hi.u32 r, 0xff800000, 0x800000;", 0x40000000},
      {"sad.s32 r, -2, 7, 1;", 10},
      {"szext.wrap.s32 r, 0x1a, 36;", 0xfffffffa},
      {"add.u16x2 r, 0x0001ffff, 0x00010002;", 0x00020001},
      {"min.s16x2.relu r, 0x0003ffff, 0x00050002;", 0x00030000},
      {"createpolicy.fractional.L2::evict_last.b64 address, 1.0; prefetchu.L1 [address];"
       "ld.global.L2::cache_hint.b32 r, [g + 4], address;",
       2},
      {"red.global.add.v4.f32 [v], {1.0, 2.0, 3.0, 4.0}; bar.sync 0;"
       "atom.global.add.v2.f32 {%t0, r}, [v + 8], {1.0, 0.0};",
       0x43000000},
      // A copy with a short source, or with none, is filled up with zeros.
      {"mad.lo.u32 %t0, lane, 16, tile; cp.async.cg.shared.global [%t0], [g], 16, 3;"
       "cp.async.wait_all; ld.shared.v2.b32 {r, %t1}, [%t0]; add.u32 r, r, %t1;",
       0x332211},
      {"mad.lo.u32 %t0, lane, 4, tile; setp.eq.u32 p, 1, 1;"
       "cp.async.ca.shared.global [%t0], [g + 400], 4, p; cp.async.wait_all;"
       "ld.shared.b32 r, [%t0];",
       0},
      // Both ways of a branch on garbage come to the same.
      {"ld.shared.b32 %t0, [tile]; setp.eq.u32 p, %t0, 0; mov.b32 r, 3; @p bra on; min.u32 r, r, 9;"
       "on:",
       3},
      // A bit field is set in a word that nothing wrote.
      {".local .b32 own; ld.local.b32 %t0, [own]; and.b32 %t1, %t0, 0xf0; or.b32 %t2, %t1, 5;"
       "and.b32 r, %t2, 15;",
       5},
      // A debug build does the same through a generic address.
      {".local .b32 own; cvta.local.u64 address, own; ld.b32 %t0, [address];"
       "and.b32 %t1, %t0, 0xf0; or.b32 %t2, 5, %t1; and.b32 r, %t2, 15;",
       5},
      // The guess of a compare-and-swap may be loaded while other lanes swap.
      {"mov.u64 address, g; ld.global.b32 %t0, [address + 4]; .reg .b64 word;"
       "add.u64 word, address, 4; atom.global.cas.b32 %t1, [word], %t0, 7; mov.b32 r, %t0;",
       2},
  }));
  CAPTURE(code);
  CHECK(run(code) == expected);
}

TEST_CASE("ldmatrix and stmatrix deal out a matrix as the specification says", "[ptx]") {
  // Each halfword of the tile holds its own index, and each lane names the row of its number.
  const std::string fill =
      "mad.lo.u32 %t0, lane, 16, tile; mad.lo.u32 %t1, lane, 0x80008, 0x10000;"
      "add.u32 %t2, %t1, 0x20002; st.shared.v2.b32 [%t0], {%t1, %t2};"
      "add.u32 %t1, %t1, 0x40004; add.u32 %t2, %t1, 0x20002;"
      "st.shared.v2.b32 [%t0 + 8], {%t1, %t2}; bar.sync 0;";
  const auto [code, expected] = GENERATE(table<std::string, std::uint32_t>({
      {"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%t0, %t1, r, %t2}, [%t0];", 139 << 16 | 138},
      {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%t1, r}, [%t0];", 89 << 16 | 81},
      {"stmatrix.sync.aligned.m8n8.x1.shared.b16 [%t0], {lane}; bar.sync 0;"
       "ld.shared.b32 r, [tile + 36];",
       9},
      {"mul.lo.u32 r, lane, 0x10001; stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%t0], {r};"
       "bar.sync 0; ld.shared.b32 r, [tile + 52];",
       13 << 16 | 9},
  }));
  CAPTURE(code);
  CHECK(run(fill + code) == expected);
}

TEST_CASE("faults that C++ cannot ask for are found", "[ptx]") {
  const auto [code, complaint] = GENERATE(table<std::string, std::string>({
      {"ld.shared.b32 %t0, [tile]; setp.eq.u32 p, %t0, 0; mov.b32 r, 3; @p bra on; mov.b32 r, 4; "
       "on:",
       "stores a value that comes from a load of uninitialised"},
      {"ld.shared.b32 %t0, [tile]; setp.eq.u32 p, %t0, 0; @p bra on; st.global.b32 [g], 0; on:",
       "branches on a value that comes from"},
      {"ld.shared.b32 r, [tile]; or.b32 r, r, 5;", "stores a value that comes from"},
      {".local .b32 own; ld.local.b32 %t0, [own]; or.b32 r, %t0, 5;", "a value that comes from"},
      {"cvta.shared.u64 address, tile; ld.b32 %t0, [address]; and.b32 %t1, %t0, 0xf0;"
       "or.b32 r, %t1, 5;",
       "a value that comes from"},
      {"st.shared.b32 [tile], lane;", "in a race"},
      // The load of another word is no guess.
      {"ld.global.b32 %t0, [g]; red.global.add.u32 [g], 1; atom.global.cas.b32 r, [g + 4], %t0, 7;",
       "in a race"},
      // A guess does not acquire what the first lane has published.
      {"setp.eq.u32 p, lane, 0; @p st.global.b32 [g], 1; membar.gl; ld.global.b32 %t0, [g + 4];"
       "ld.global.b32 r, [g]; atom.global.cas.b32 %t1, [g + 4], %t0, 7;",
       "in a race"},
      {"red.global.add.v2.f32 [v + 4], {1.0, 1.0};", "8 bytes that are misaligned"},
      {"cp.async.ca.shared.global [tile], [g + 12], 8;", "out of bounds"},
      {"cp.async.ca.shared.global [tile], [g], 4, 5;", "reads more bytes than"},
      {"mad.lo.u32 %t0, lane, 4, tile; cp.async.ca.shared.global [%t0], [g], 4;"
       "cp.async.wait_group 0; ld.shared.b32 r, [%t0];",
       "commit the copy"},
      {"mbarrier.arrive.shared.b64 _, [tile];", "not initialised"},
      {"bar.sync 16;", "names barrier 16"},
      {"ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r}, [tile + 8];", "misaligned row"},
  }));
  CAPTURE(code);
  CHECK_ERROR(run(code), complaint);
}

TEST_CASE("lanes may store to one place in Triton's shared memory, but only by one store",
          "[ptx]") {
  const auto run_as_triton = [](const std::string& between) {
    return run("st.shared.b32 [global_smem], lane;" + between + "ld.shared.b32 r, [global_smem];",
               ".shared .b8 global_smem[4];", ".reqntid 32");
  };
  CHECK(run_as_triton("bar.sync 0;") < 32);
  CHECK_ERROR(run_as_triton(""), "in a race");
  CHECK_ERROR(run_as_triton("st.shared.b32 [global_smem], 99; bar.sync 0;"), "in a race");
}

TEST_CASE("a debug build's many calls run, and a fault names its caller", "[ptx]") {
  const std::string functions = R"(.file 1 "own.cu"
      .file 2 "/cuda/include/cccl/library.h"
      .func check(.param .b32 x) { .reg .b32 a; .reg .pred p; .loc 2 7 1
        ld.param.b32 a, [x]; setp.eq.u32 p, a, 0; @p trap; })";
  const auto call = [](int value) {
    return fmt::format("{{ .param .b32 x; st.param.b32 [x], {}; call check, (x); }}", value);
  };
  std::string calls = "mov.u64 address, check; bra on; call address, (), prototype; on:";
  for (int k = 0; k < 5000; ++k) calls += call(1);
  CHECK(run(calls + "mov.b32 r, 9;", functions) == 9);
  CHECK_ERROR(run(".loc 1 12 1\n" + call(0), functions), "at own.cu:12: the kernel traps");
}

TEST_CASE("what the interpreter lacks is refused by name, with its line", "[ptx]") {
  const auto [code, complaint] = GENERATE(table<std::string, std::string>({
      {"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {r, r}, {r}, {r}, {r, r};",
       "kernel test, at PTX line 8: the interpreter lacks tensor cores (mma.sync"},
      {"cp.async.bulk.tensor.1d.shared::cluster.global [r], [address, {r}], [r];", "lacks TMA"},
      {"barrier.cluster.arrive;", "lacks clusters"},
      {"mov.u32 r, %envreg1;", "lacks grid syncs"},
      {"mbarrier.expect_tx.shared.b64 [tile], 16;", "lacks TMA"},
      {"mov.u64 address, again; call address, (), prototype;", "lacks calls through a pointer"},
      {"add.sat.s32 r, r, r;", "lacks the instruction add.sat.s32"},
      {"frobnicate.b32 r;", "lacks the instruction frobnicate.b32"},
      {"mov.b32 r, %t4;", "%t4"},
      {"call again;", "lacks recursion"},
      {"call outside;", "lacks the external function outside"},
      {"add.s32 r, r r;", R"(PTX line 8: expected ",", but found "r")"},
  }));
  CHECK_ERROR(run(code, ".extern .func outside(); .func again() { call again; }"), complaint);
}

}  // namespace
}  // namespace embsim::ptx
